#include <fmt/format.h>

#include <algorithm>

#include "report/text/sections.h"

namespace gputrace::report {
namespace {

constexpr std::size_t kMostPlaces = 4;

void add_frames(Page& page, std::string_view label, const std::vector<FrameLine>& frames) {
  constexpr std::size_t kIndent = 12;
  for (const FrameLine& frame : frames) {
    Line line = Line("    ").add(std::exchange(label, ""), Tone::faint).pad_to(kIndent);
    if (frame.kind == FrameLine::Kind::folded) {
      line.add(describe_fold(frame), Tone::faint);
    } else {
      const bool notable = frame.kind == FrameLine::Kind::notable;
      line.add(frame.what, notable ? Tone::strong : Tone::plain).add("  ");
      line.add(frame.where, notable ? Tone::plain : Tone::faint);
    }
    page.line(std::move(line));
  }
}

std::string place_title(const Place& place) {
  const std::string doing = place.doing();
  return place.who() + (doing.empty() ? "" : ": " + doing);
}

void add_place_list(Page& page, const std::vector<Place>& places) {
  add_some(page, places, kMostPlaces, [&](const Place& place) {
    if (&place != &places.front()) page.blank();
    add_place(page, place, page.style().verbose);
  });
}

// Ranks that are neither stuck nor blamed get a line each.
void add_other_places(Page& page, const Places& places) {
  if (places.others.empty()) return;
  const bool alone = places.stuck.empty() && places.culprits.empty();
  if (page.style().verbose) {
    page.heading(alone ? "Threads" : "Other threads");
    return add_place_list(page, places.others);
  }
  page.heading(alone ? "Where the ranks are" : "Where the other ranks are");
  add_some(page, places.others, 2 * kMostPlaces, [&](const Place& place) {
    const std::string location = python_location(place.thread->python_stack);
    page.paragraph(Line("  "), place_title(place) + (location.empty() ? "" : ", at " + location));
  });
}

}  // namespace

void add_place(Page& page, const Place& place, bool whole) {
  page.paragraph(Line("  "), place_title(place), Tone::strong);
  if (const std::string arguments = place.arguments(); !arguments.empty()) {
    page.paragraph(Line("    with    ", Tone::faint), arguments);
  }
  const std::vector<FrameLine> python = place.python(whole);
  add_frames(page, "Python", python);
  if (place.python_thread != place.thread && !python.empty()) {
    page.line(Line("            (on the main thread)", Tone::faint));
  }
  add_frames(page, "native", place.native(whole));
}

void add_ending(Page& page, const Member& member, bool whole) {
  const Process& process = *member.process;
  std::vector<std::string> facts;
  if (process.fault) facts.push_back(describe_fault(*process.fault));
  if (process.state != ProcessState::running) facts.push_back(describe_end(process));
  if (facts.empty()) return;
  page.paragraph(Line("  "), fmt::format("{}: {}", name_members({member}), fmt::join(facts, "; ")),
                 Tone::strong);
  if (process.fault) {
    add_frames(page, "native", native_lines(process.fault->native_stack, "", false, whole));
  }
}

void add_places(Page& page, const std::vector<Member>& members) {
  const Places places = places_of(members, page.style().verbose);
  if (!places.stuck.empty()) {
    page.heading("Stuck calls", "innermost frame first");
    add_place_list(page, places.stuck);
  }
  std::vector<Member> ended;
  std::ranges::copy_if(members, std::back_inserter(ended), [](const Member& member) {
    return member.process->fault ||
           (member.blame != nullptr && member.process->state != ProcessState::running);
  });
  if (!places.culprits.empty() || !ended.empty()) {
    const auto culprits = std::ranges::count(members, Standing::culprit, &Member::standing);
    page.heading(culprits == 0   ? "Crashes"
                 : culprits == 1 ? "Where the culprit is"
                                 : "Where the culprits are");
    add_some(page, ended, kMostPlaces,
             [&](const Member& member) { add_ending(page, member, page.style().verbose); });
    add_place_list(page, places.culprits);
  }
  add_other_places(page, places);
  if (places.threads_left_out > 0) {
    page.line(Line(fmt::format("  {} left out (--verbose shows all)",
                               counted(places.threads_left_out, "other thread")),
                   Tone::faint));
  }
}

}  // namespace gputrace::report
