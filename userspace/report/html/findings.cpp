#include <map>
#include <set>

#include "base/units.h"
#include "report/digest/hosts.h"
#include "report/html/sections.h"

namespace gputrace::report {
namespace {

constexpr std::size_t kMostSentences = 40;
constexpr std::size_t kMostFindingCards = 40;
constexpr std::size_t kMostBoxes = 4;

Html definition(std::string_view term, const Html& meaning) {
  return meaning.empty() ? Html() : Html("<dt>{}</dt><dd>{}</dd>\n", term, meaning);
}

Html finding_badge(const Finding& finding) {
  return Html("<span class='tag'>{}</span> <small>{}</small>", to_string(finding.severity),
              describe_kind(finding));
}

Html finding_facts(const Finding& finding) {
  std::vector<std::string> culprits;
  for (const Culprit& culprit : first_of(finding.culprits, 2 * kMostBoxes)) {
    culprits.push_back(name_culprit(culprit));
  }
  if (finding.culprits.size() > culprits.size()) {
    culprits.push_back("and " + format_count(finding.culprits.size() - culprits.size()) + " more");
  }
  return Html("{}{}{}", definition("Next", bullets(finding.advice)),
              definition(blames(finding) ? "Culprit" : "Concerns", bullets(culprits)),
              definition("Evidence", bullets(finding.evidence)));
}

Html reach_facts(const Document& document) {
  std::vector<std::string> sentences;
  sentences.reserve(document.reach.size());
  for (const Reach& reach : document.reach) {
    sentences.push_back(describe_reach(reach, document) +
                        (reach.command ? " `" + *reach.command + "`" : ""));
  }
  return definition("Reach", bullets(sentences));
}

// "in cuStreamSynchronize at train.py:88 in step": as much as fits in a box of the diagram.
std::string whereabouts(const Process& process) {
  if (process.state == ProcessState::exited) return describe_end(process);
  const Thread* caller = calling_thread(process);
  const Thread* main = main_thread(process);
  std::vector<std::string> parts;
  if (process.state != ProcessState::running) parts.push_back(describe_end(process));
  if (caller != nullptr) parts.push_back("in " + caller->call->function);
  const Thread* python = caller != nullptr && !caller->python_stack.empty() ? caller : main;
  if (python != nullptr && !python->python_stack.empty()) {
    parts.push_back("at " + python_location(python->python_stack));
  }
  return parts.empty() ? "in no traced call" : fmt::to_string(fmt::join(parts, " "));
}

Html member_boxes(const std::vector<Member>& members, Standing standing) {
  std::map<std::string, std::vector<Member>> by_place;
  for (const Member& member : members) by_place[whereabouts(*member.process)].push_back(member);
  Html html;
  std::size_t boxes = 0;
  for (const auto& [place, group] : by_place) {
    if (++boxes > kMostBoxes) break;
    html.add("<div class='box {}'><b>{}</b><br>{}</div>", to_string(standing), name_members(group),
             place);
  }
  return html.add("{}", left_out(by_place.size(), kMostBoxes, "place"));
}

// A culprit may also be a device, or a rank that nobody saw.
Html culprit_boxes(const Finding& finding, const std::vector<Member>& members) {
  std::map<std::pair<std::string_view, int>, const Member*> by_pid;
  for (const Member& member : members) {
    if (member.blame != nullptr) by_pid[{member.host->name, member.process->pid}] = &member;
  }
  std::vector<Member> seen;
  std::vector<std::string> unseen;
  for (const Culprit& culprit : finding.culprits) {
    const auto found =
        culprit.host && culprit.pid ? by_pid.find({*culprit.host, *culprit.pid}) : by_pid.end();
    if (found != by_pid.end()) {
      seen.push_back(*found->second);
    } else {
      unseen.push_back(name_culprit(culprit));
    }
  }
  Html html = member_boxes(seen, Standing::culprit);
  for (const std::string& name : first_of(unseen, kMostBoxes)) {
    html.add("<div class='box culprit'><b>{}</b></div>", name);
  }
  if (html.empty()) html.add("<div class='box'>the evidence names nobody</div>");
  return html.add("{}", left_out(unseen.size(), kMostBoxes, "culprit"));
}

Html wait_diagram(const Finding& finding, const std::vector<Member>& members) {
  const std::set<int> ranks(finding.waiting_ranks.begin(), finding.waiting_ranks.end());
  std::vector<Member> waiting;
  std::ranges::copy_if(members, std::back_inserter(waiting), [&](const Member& member) {
    const Process& process = *member.process;
    return process.job == finding.job && process.rank && ranks.contains(*process.rank);
  });
  const Html culprits = culprit_boxes(finding, members);
  const bool mismatch = finding.kind == "collective_mismatch";
  const bool cycle = finding.kind == "order_deadlock" && ranks.empty();
  Html arrow("<div><b>{}</b>{}</div>", cycle ? "wait for each other" : "waiting",
             finding.position
                 ? fmt::format("{} at #{}", mismatch ? "; they diverged" : "", *finding.position)
                 : "");
  if (finding.communicator) arrow.add("<small>communicator {}</small>", *finding.communicator);
  Html left = cycle ? culprits : member_boxes(waiting, Standing::waiting);
  if (left.empty())
    left.add("<div class='box waiting'><b>{}</b></div>", name_ranks(finding.waiting_ranks));
  return Html("<div class='wait'><div>{}</div><div class='arrow'>{}</div><div>{}</div></div>\n",
              left, arrow, culprits);
}

}  // namespace

Html bullets(const std::vector<std::string>& sentences) {
  if (sentences.size() < 2)
    return sentences.empty() ? Html() : Html("<p>{}</p>", prose(sentences[0]));
  Html items;
  for (const std::string& text : first_of(sentences, kMostSentences))
    items.add("<li>{}</li>", prose(text));
  return Html("<ul>{}</ul>{}", items, left_out(sentences.size(), kMostSentences, "line"));
}

Html verdict_section(const Document& document) {
  const Finding* verdict = verdict_of(document);
  if (verdict == nullptr) {
    return Html(
        "<section id='verdict' class='card ok'><span class='tag'>ok</span><h1>{}</h1>"
        "<dl>{}</dl></section>\n",
        describe_calm(document), reach_facts(document));
  }
  return Html("<section id='verdict' class='card {}'>{}<h1>{}</h1><dl>{}{}</dl></section>\n",
              to_string(verdict->severity), finding_badge(*verdict), prose(verdict->summary),
              finding_facts(*verdict), reach_facts(document));
}

Html findings_section(const Document& document) {
  const Finding* verdict = verdict_of(document);
  Html body;
  for (const Finding& finding : first_of(document.findings, kMostFindingCards)) {
    if (&finding == verdict) continue;
    body.add("<details class='card {}'><summary>{} {}</summary><dl>{}</dl></details>\n",
             to_string(finding.severity), finding_badge(finding), prose(finding.summary),
             finding_facts(finding));
  }
  body.add("{}", left_out(document.findings.size(), kMostFindingCards, "finding"));
  return section("findings", "Also found", "", body);
}

// Drawn from the findings alone: a rank with a lower count is not always the one that is awaited.
Html waits_section(const Document& document, const std::vector<Member>& members) {
  std::vector<const Finding*> waits;
  for (const Finding& finding : document.findings) {
    if (blames(finding) && (!finding.waiting_ranks.empty() || finding.kind == "order_deadlock")) {
      waits.push_back(&finding);
    }
  }
  Html body;
  for (const Finding* finding : first_of(waits, kMostBoxes))
    body.add("{}", wait_diagram(*finding, members));
  return section("waits", "Who waits for whom", "",
                 body.add("{}", left_out(waits.size(), kMostBoxes, "wait")));
}

Html gaps_section(const Document& document, const std::vector<Member>& members) {
  return section("gaps", "Not seen", "", bullets(describe_gaps(document, members, true)));
}

}  // namespace gputrace::report
