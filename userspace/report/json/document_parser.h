#pragma once

#include <string>

#include "model/document.h"
#include "report/json/input.h"
#include "report/json/model_store.h"

namespace gputrace::report {

struct ParsedDocument {
  enum class Outcome {
    good,
    foreign,  // JSON, or something like it, that never claimed to be ours
    damaged,  // ours, but cut short, mistyped or too new
    over_limit,
  };
  Outcome outcome = Outcome::good;
  std::string problem;
  Document document;
  bool stopped_at_problem = false;  // otherwise the input is at the end of the object
};

// Parses the JSON object that `input` is at, straight into the model, and stops after it.
ParsedDocument parse_document(Input& input, ModelStore& store);

}  // namespace gputrace::report
