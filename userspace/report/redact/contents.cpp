#include "report/redact/contents.h"

#include <array>
#include <map>

#include "base/text.h"

namespace gputrace::report {
namespace {

struct FieldsOfContent {
  Content content;
  std::string_view fields;
};

// Every field of the document that holds strings. A test fails for one that is missing.
constexpr auto kFieldContents = std::to_array<FieldsOfContent>({
    {Content::term, "CallTimes.backend CallTimes.communicator CollectiveKind.operation"},
    {Content::code, "SampledFrame.function"},
    {Content::group, "CallTimes.group"},
    {Content::code_path, "StepProfile.files"},
    {Content::term,
     "Arguments.communicator Arguments.datatype Arguments.reduction Arguments.stream "
     "AwaitedProcess.syscall Communicator.address Communicator.async_error Communicator.id "
     "Communicator.pci Coverage.feature Culprit.pci Device.pci Exit.signal Fault.address "
     "Fault.signal Finding.communicator GroupStatus.backend GroupStatus.communicator "
     "Hardware.driver_version Hardware.platform KernelEvent.access KernelEvent.address "
     "KernelEvent.caused_by KernelEvent.code KernelEvent.pci KernelEvent.recovery "
     "KernelEvent.sources KernelEvent.target Library.kind Library.version NetworkMount.kind "
     "Operation.datatype Operation.operation Operation.reduction Operation.stream PastCall.error "
     "PciDevice.acs_control PciDevice.driver PciDevice.id PciDevice.iommu PciDevice.kind "
     "PciDevice.parent PciDevice.pci ProcessGroup.backend ProcessGroup.communicator "
     "RecordedCall.datatype RecordedCall.operation Snapshot.gputrace_version Snapshot.host_id "
     "LoggedError.stamp Remains.cancelled_for Tensors.shapes Thread.syscall Transfer.direction "
     "Transfer.operation Rdma.gpudirect RdmaConnection.direction RdmaCounter.name "
     "RdmaPort.link_layer RdmaPort.model RdmaPort.pci RdmaPort.physical_state"},
    {Content::code,
     "Call.function Call.inner_function CallStats.function KernelEvent.module Launch.kernel "
     "NativeFrame.function PastCall.function Place.function Place.library_function "
     "PythonFrame.function Thread.polls"},
    {Content::secret, "GpuUser.group LoggedError.message"},
    {Content::host,
     "Action.hosts Awaited.host AwaitedProcess.host Culprit.host Process.rendezvous "
     "RdmaPort.address Snapshot.name"},
    {Content::user, "JobStatus.user Process.user"},
    {Content::job,
     "Finding.job GpuUser.job JobStatus.id JobStatus.ids JobStatus.slurm_job Process.job "
     "Process.job_ids Process.slurm_job Reach.job"},
    {Content::run, "JobStatus.run Process.run"},
    {Content::pod, "Process.pod"},
    {Content::uuid, "Gpu.uuid"},
    {Content::task,
     "AwaitedProcess.name Fault.thread_name GpuUser.name KernelEvent.process_name Process.name "
     "RecordedCall.thread_name Thread.name Thread.python_name"},
    {Content::module, "NativeFrame.module"},
    {Content::exception, "LoggedError.type PythonException.type"},
    {Content::group, "Finding.group GroupStatus.name ProcessGroup.description ProcessGroup.name"},
    {Content::server, "KernelEvent.server NetworkMount.server"},
    {Content::mount, "NetworkMount.path"},
    // A site may name these after a rack, a GUID or a MAC address.
    {Content::variable,
     "Culprit.rdma_device Process.environment QueuePair.device RdmaConnection.device "
     "RdmaPort.device RdmaPort.interface"},
    {Content::code_path, "Library.path Place.file PythonFrame.file"},
    {Content::data_path, "Awaited.path AwaitedProcess.wait_path Thread.wait_path"},
    {Content::foreign_text,
     "Hardware.boot_options Hardware.hypervisor KernelEvent.stamp KernelEvent.text PciDevice.name "
     "Remains.nccl_warning Snapshot.kernel Snapshot.unreachable"},
    {Content::remark, "Action.reason KernelEvent.summary"},
    {Content::sentence,
     "Coverage.reason Finding.advice Finding.evidence Finding.summary Process.unreadable "
     "Reach.command Reach.summary"},
});

}  // namespace

std::optional<Content> content_of(std::string_view record, std::string_view field) {
  static const auto contents = [] {
    std::map<std::pair<std::string_view, std::string_view>, Content> map;
    for (const auto& [content, fields] : kFieldContents) {
      for (const std::string_view name : split(fields, ' ')) {
        map[{name.substr(0, name.find('.')), name.substr(name.find('.') + 1)}] = content;
      }
    }
    return map;
  }();
  const auto found = contents.find({record, field});
  return found == contents.end() ? std::nullopt : std::optional(found->second);
}

Content content_of_variable(std::string_view name) {
  const auto has = [name](auto... parts) { return (contains(name, parts) || ...); };
  if (has("_ADDR", "HOSTNAME", "HOSTID", "NODELIST", "NODENAME", "NODE_NAME")) return Content::host;
  if (has("JOB_ID", "JOBID", "jobid", "JOB_NAME", "RUN_ID", "NAMESPACE")) return Content::job;
  if (has("USER")) return Content::user;
  return Content::variable;
}

}  // namespace gputrace::report
