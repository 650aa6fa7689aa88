#include "cli/kernel_commands.h"

#include <memory>

#include "cli/definition/commands.h"
#include "cli/definition/shared_options.h"

namespace gputrace::cli {

void define_kernel_commands(CLI::App& app, Command& chosen) {
  const auto klog = std::make_shared<KlogOptions>();
  CLI::App* command =
      app.add_subcommand("klog", "Explain the faults in a kernel log: this host's, or a saved one");
  command->add_option("FILE", klog->files, "Logs of dmesg, the journal or syslog; - for a paste")
      ->type_name("FILE");
  add_output_options(*command, klog->output);
  command->callback([klog, &chosen] { chosen = [klog] { return run_klog(*klog); }; });

  const auto doctor = std::make_shared<DoctorOptions>();
  command = app.add_subcommand(
      "doctor", "Check this host for what makes jobs hang, and say what gputrace can use here");
  command
      ->add_option_function<std::string>(
          "--root", [doctor](const std::string& root) { doctor->root = root; },
          "Read DIR/sys and DIR/proc in place of this host's")
      ->type_name("DIR");
  add_output_options(*command, doctor->output);
  command->callback([doctor, &chosen] { chosen = [doctor] { return run_doctor(*doctor); }; });
}

}  // namespace gputrace::cli
