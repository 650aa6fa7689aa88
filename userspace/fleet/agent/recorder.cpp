#include "fleet/agent/recorder.h"

#include <algorithm>

#include "fleet/agent/log.h"
#include "report/json/writer.h"

namespace gputrace::fleet {
namespace {

constexpr std::size_t kMostTasks = 256;
constexpr std::size_t kMostUnsaved = 8;
constexpr Nanos kRetryEvery = 5 * kSecond;

LogFields incident_fields(const Incident& incident, LogFields more) {
  more.insert(more.begin(),
              {{"kind", std::string(to_string(incident.kind))}, {"job", incident.job}});
  return more;
}

}  // namespace

Recorder::Recorder(IncidentStore store, Hook hook)
    : store_(std::move(store)),
      hook_(std::move(hook)),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

bool Recorder::enqueue(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (tasks_.size() >= kMostTasks) return false;
  tasks_.push_back(std::move(task));
  queued_.notify_one();
  return true;
}

void Recorder::record(Entry entry) {
  if (!enqueue([this, entry = std::move(entry)]() mutable { handle(std::move(entry)); }))
    ++dropped_;
}

FutureResponse Recorder::read_recent(Nanos oldest, std::string job) {
  const auto promise = std::make_shared<std::promise<Response>>();
  FutureResponse response = promise->get_future();
  const bool queued = enqueue([this, promise, oldest, job = std::move(job)] {
    std::string documents = store_.read_recent(oldest, job);
    for (const Entry& entry : unsaved_) {
      if (entry.change.incident.opened_ns >= oldest) documents += entry.document;
    }
    if (documents.empty()) documents = report::to_json({}, false);
    promise->set_value({200, std::move(documents), "application/x-ndjson"});
  });
  if (!queued) promise->set_value({503, "the state folder's disk does not keep up\n"});
  return response;
}

void Recorder::work(const std::stop_token& stop) {
  while (true) {
    std::deque<std::function<void()>> tasks;
    {
      std::unique_lock lock(mutex_);
      const bool busy = hook_.is_running() || !unsaved_.empty();
      queued_.wait_for(lock, stop, std::chrono::seconds(busy ? 1 : 3600),
                       [&] { return !tasks_.empty(); });
      tasks.swap(tasks_);
    }
    if (tasks.empty() && stop.stop_requested()) return retry();
    hook_.reap(monotonic_now());
    for (const auto& task : tasks) task();
    if (monotonic_now() >= next_retry_) retry();
  }
}

void Recorder::handle(Entry entry) {
  using enum IncidentChange::Type;
  const Incident incident = entry.change.incident;
  if (entry.change.type == cleared || entry.change.type == ended) {
    return log_event(
        Severity::info, "incident_cleared",
        incident_fields(incident, {{"reason", entry.change.type == ended ? "ended" : "resumed"},
                                   {"seconds", std::to_string(entry.change.lasted_ns / kSecond)}}));
  }
  const auto earlier = std::ranges::find_if(unsaved_, [&](const Entry& other) {
    return other.change.incident.job == incident.job &&
           other.change.incident.opened_ns == incident.opened_ns;
  });
  if (earlier != unsaved_.end()) {
    if (earlier->change.type == opened) entry.change.type = opened;
    unsaved_.erase(earlier);
  }
  const auto saved = save(entry);
  if (saved) return;
  log_event(
      Severity::error, "incident_not_saved",
      incident_fields(incident, {{"error", saved.error().message}, {"summary", entry.summary}}));
  unsaved_.push_back(std::move(entry));
  next_retry_ = monotonic_now() + kRetryEvery;
  if (unsaved_.size() <= kMostUnsaved) return;
  unsaved_.erase(std::ranges::min_element(
      unsaved_, {}, [](const Entry& one) { return one.change.incident.kind; }));
  ++dropped_;
}

Result<> Recorder::save(const Entry& entry) {
  const Incident& incident = entry.change.incident;
  const auto path = store_.save(incident, entry.document);
  if (!path) {
    ++write_errors_;
    return propagate(path);
  }
  if (entry.change.type == IncidentChange::Type::opened) {
    log_event(entry.severity, "incident",
              incident_fields(incident, {{"file", *path}, {"summary", entry.summary}}));
    hook_.run(incident, *path);
  }
  return {};
}

void Recorder::retry() {
  next_retry_ = monotonic_now() + kRetryEvery;
  while (!unsaved_.empty() && save(unsaved_.front())) unsaved_.pop_front();
}

}  // namespace gputrace::fleet
