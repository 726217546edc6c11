// Which of the things in a text is its model. It may be an object that a variable holds, a class or
// a function that nothing calls, or the lines themselves.

#include <fmt/ranges.h>

#include "dialects/call/signature.hpp"
#include "io/strings.hpp"
#include "network/source/reader.hpp"

namespace transom::source {
namespace {

using call::is_among;
using Form = Statement::Kind;

bool names_the_model(std::string_view variable) {
  return is_among(call::lower_case(variable), "model net network cnn");
}

std::string name_of(const Module& model) {
  if (model.type && model.variable.empty()) return std::string(model.type->definition->text);
  return model.variable.empty() ? fmt::format("that of line {}", model.line) : model.variable;
}

/// The parameters that a call must give, after any `self`.
std::vector<std::string_view> required(const Routine& routine, bool skips_first) {
  std::vector<std::string_view> names;
  for (size_t i = skips_first ? 1 : 0; i < routine.parameters.size(); ++i) {
    if (routine.parameters[i].kind == Expression::Kind::keyword && !routine.defaults[i])
      names.push_back(routine.parameters[i].text);
  }
  return names;
}

const Routine* routine_of(const Object* object) {
  const auto* function = object ? std::get_if<Function>(object) : nullptr;
  return function ? function->routine : nullptr;
}

}  // namespace

/// Takes note of the value of a statement that lies outside any model.
void Reader::note_result(const Statement& statement, const Object& object, size_t first_module) {
  const bool is_bare = statement.kind == Form::expression;
  const std::string_view target = is_bare ? "" : statement.parts.back().source;
  Module* module = object.as<Module>();
  const bool is_new = module && module->serial >= first_module &&
                      module->kind != Module::Kind::weights &&
                      module->kind != Module::Kind::options;
  const bool has_name =
      is_bare ? calls_ == 0 && is_new : statement.parts.back().kind == Expression::Kind::name;
  if (module && module->is_container() && has_name && (!module->type || is_model(*module->type))) {
    // A notebook may define its model anew.
    if (calls_ == 0 && !is_bare) {
      spend(models_.size() / kBytesOfWork);
      std::erase_if(models_, [&](const Module* old) {
        return old->variable == target && old->variable_depth == 0;
      });
    }
    if (calls_ == 0 && names_the_model(target)) module->variable = target;
    models_.push_back(module);
  }
  // TensorFlow 1's models are often plain classes that keep their tensors.
  if (calls_ > 0 && !(is_tensorflow_1_ && target.starts_with("self.") && object.as<Traced>()))
    return;
  if (is_new)
    listed_.contains(&statement) ? list(*module, /*is_outermost=*/true)
                                 : made_.push_back({&statement, module});
  if (const auto* unknown = object.as<Unknown>(); unknown && !is_afterwork(statement.source)) {
    if (is_bare && unknown->is_name() && !program_.is_script)
      stray_.emplace(line_, call::not_a_layer(unknown->text));
    const bool is_layer =
        is_among(call::prefix_of(unknown->callee), "nn torch.nn layers keras.layers tf.layers") ||
        (!program_.is_script && !stray_ && !unknown->callee.empty() &&
         call::meant_name(unknown->callee));
    const bool matters =
        is_layer || (!unknown->callee.empty() &&
                     (!program_.is_script || target.ends_with("model") || names_the_model(target)));
    if (matters && !stray_in_list_) stray_in_list_.emplace(unknown->line, unknown->reason);
    if (is_layer && !program_.is_script && !stray_) stray_.emplace(unknown->line, unknown->reason);
  }
  std::vector<Traced*> tensors;
  if (object.as<Traced>() || statement.text == "return") collect_tensors(object, tensors);
  if (tensors.empty() || (program_.is_script && is_afterwork(target))) return;
  const Step& step = trace_.steps[tensors[0]->step];
  if (step.is_declared() && is_bare && !results_.empty()) {
    next_input_ = {step.syntax};
  } else if (step.is_input() ? step.is_declared() && (results_.empty() || !program_.is_script)
                             : !step.inputs.empty() && (is_bare || results_.empty() ||
                                                        tensors[0]->step > results_[0])) {
    if (!step.is_input()) trace_.applications[step.application].target = target;
    results_ = steps_in(object);
  }
}

/// Layers, weights and inputs that lie in no class are known by the outermost variable that holds
/// them.
void Reader::name_after(const Object& object, const std::string& variable) {
  const Setting depth = deeper();
  if (const auto* tensor = object.as<Traced>(); tensor && trace_.steps[tensor->step].name.empty())
    trace_.steps[tensor->step].name = variable.substr(0, kBytesOfWork);
  if (auto* module = object.as<Module>();
      module && (module->variable.empty() || calls_ < module->variable_depth)) {
    spend(variable.size() / kBytesOfWork);
    module->variable = variable;
    module->variable_depth = calls_;
  }
  const List* list = object.as<List>();
  for (size_t i = 0; list && !in_model() && i < list->keys.size(); ++i) {
    if (list->keys[i].value() && list->items[i].as<Module>())
      name_after(list->items[i], variable + "." + text_of(list->keys[i]));
  }
}

/// Applies a layer to the result so far. The outermost `Sequential` adds nothing to the names.
void Reader::list(Module& module, bool is_outermost) {
  module.is_listed = true;
  if (module.variable_depth == 0 && !module.is_container() &&
      statement_->source.starts_with("self."))
    assume("each layer runs once, in this order, as the text does not show forward().");
  if (is_outermost && module.kind == Module::Kind::sequential && module.label.empty()) {
    for (const auto& [name, child] : std::exchange(module.members, {})) {
      if (!child.as<Module>()) continue;
      const bool is_numbered = name == std::to_string(module.members.size());
      if (!is_numbered) child.as<Module>()->label = name;
      add_child(module, child);
    }
    return;
  }
  const Setting line(line_, module.line);
  const Object input = results_.empty() ? make_input("") : make(Traced{results_[0]});
  results_ = steps_in(apply(module, {{"", input}}));
  trace_.applications.back().is_bare = true;
}

/// Adds all the modules within the object.
void Reader::walk(const Object& object, std::set<const Module*>& seen) {
  const Setting depth = deeper();
  if (const auto* list = object.as<List>()) {
    for (const Object& item : list->items) walk(item, seen);
  } else if (const auto* module = object.as<Module>(); module && seen.insert(module).second) {
    for (const auto& [name, child] : module->members) walk(child, seen);
  }
}

std::vector<Module*> Reader::outermost_models() {
  std::set<const Module*> parts;
  for (const Module* model : models_) {
    for (const auto& [name, child] : model->members) walk(child, parts);
  }
  std::vector<Module*> found;
  for (Module* model : models_) {
    const bool is_loss = model->type && is_afterwork(model->type->definition->text);
    if (parts.insert(model).second && !is_loss && model->kind != Module::Kind::collection &&
        model->kind != Module::Kind::options)
      found.push_back(model);
  }
  return found;
}

Module& Reader::choose(std::vector<Module*> models) {
  std::vector<std::string> names;
  std::vector<std::set<const Module*>> layers(models.size());
  for (size_t i = 0; i < models.size(); ++i) {
    walk(models[i], layers[i]);
    std::erase_if(layers[i], [](const Module* part) { return part->kind != Module::Kind::layer; });
    names.push_back(name_of(*models[i]).substr(0, kBytesOfWork));
  }
  // An autoencoder has all the layers of its encoder.
  const auto& most =
      *std::max_element(layers.begin(), layers.end(),
                        [](const auto& a, const auto& b) { return a.size() < b.size(); });
  const auto is_within = [&](const auto& some) {
    return !most.empty() && std::includes(most.begin(), most.end(), some.begin(), some.end());
  };
  // A copy is as good as the first, as the target network of a reinforcement learner is.
  const auto written = [&](const std::set<const Module*>& some) {
    std::multiset<std::string> texts;
    for (const Module* layer : some) texts.insert(to_string(layer->syntax));
    spend(some.size() * kBytesOfWork);
    return texts;
  };
  const auto is_copy = [&](const Module* model) {
    const size_t i = std::find(models.begin(), models.end(), model) - models.begin();
    return model->type && model->type == models[0]->type &&
           written(layers[i]) == written(layers[0]);
  };
  const auto is_named = [](const Module* model) { return names_the_model(model->variable); };
  size_t chosen = &most - layers.data();
  if (std::count_if(models.begin(), models.end(), is_named) == 1) {
    chosen = std::find_if(models.begin(), models.end(), is_named) - models.begin();
  } else if (models.size() > 1 && !std::all_of(layers.begin(), layers.end(), is_within) &&
             !std::all_of(models.begin(), models.end(), is_copy)) {
    names.resize(std::min<size_t>(names.size(), 6));
    throw call::ErrorInLine(
        models[1]->line,
        fmt::format(
            "the text defines several models: {}. Name one in a last line, as in `model = {}{}`",
            fmt::join(names, ", "), names[0],
            find(names[0]) && find(names[0])->as<Module>() ? "" : "()"));
  }
  line_ = models[chosen]->line;
  if (models.size() > 1)
    assume(fmt::format("of the text's {} models, {} is meant.", models.size(), names[chosen]));
  return *models[chosen];
}

/// Calls the classes and functions that make a model and that nothing else uses.
void Reader::call_definitions() {
  std::map<std::string_view, int> readers;
  for (const Statement& statement : program_.statements) {
    std::set<std::string_view> names;
    collect_names(statement, names);
    for (const std::string_view name : names) readers[name] += name == statement.text ? 0 : 1;
  }
  std::vector<std::pair<const Statement*, Object>> unused;
  for (const Statement& statement : program_.statements) {
    const Object* defined = statement.kind == Form::function || statement.kind == Form::type
                                ? find(statement.text)
                                : nullptr;
    if (!defined || readers[statement.text] > 0) continue;
    const Class* type = defined->as<Class>();
    const Routine* routine = routine_of(defined);
    if (type ? type->definition == &statement && is_model(*type) && !is_afterwork(statement.text)
             : routine && routine->definition == &statement &&
                   builds(statement,
                          trace_.applications.empty() ? Sought::any_call : Sought::layers))
      unused.emplace_back(&statement, *defined);
  }
  // Beside a whole model, a block that needs arguments or a function that only trains is left out.
  const auto is_doubtful = [&](const std::pair<const Statement*, Object>& entry) {
    const Class* type = entry.second.as<Class>();
    const Routine* constructor = routine_of(find_member(type, "__init__"));
    return (!builds(*entry.first) && entry.first->text != "forward") ||
           (constructor && !required(*constructor, true).empty());
  };
  const size_t count = unused.size();
  if (!std::all_of(unused.begin(), unused.end(), is_doubtful)) {
    std::erase_if(unused, is_doubtful);
  } else if (std::any_of(unused.begin(), unused.end(),
                         [](const auto& entry) { return entry.first->kind == Form::type; })) {
    std::erase_if(unused, [](const auto& entry) { return entry.first->kind != Form::type; });
  }
  std::vector<size_t> earlier_results;
  for (const auto& [statement, defined] : unused) {
    line_ = statement->line;
    if (count > 1 && unused.size() == 1)
      assume(fmt::format("{:.60} is the model.", statement->text));
    const std::vector<size_t> before = results_;
    call_definition(*statement, defined);
    if (results_ == before) continue;
    if (!std::exchange(earlier_results, results_).empty())
      fail(
          "the text defines several functions of tensors. Call one in a last line, as in `y = "
          "{:.60}(x)`",
          statement->text);
  }
}

void Reader::call_definition(const Statement& statement, const Object& defined) {
  if (Class* type = defined.as<Class>()) {
    const Routine* constructor = routine_of(find_member(type, "__init__"));
    if (const auto missing =
            constructor ? required(*constructor, true) : std::vector<std::string_view>();
        !missing.empty()) {
      fail(
          "{0:.60} needs a value for {1:.60}. Add a last line such as `model = "
          "{0:.60}({1:.60}=...)`",
          statement.text, missing[0]);
    }
    if (Module* model = instantiate(*type, {}).as<Module>()) models_.push_back(model);
    return;
  }
  // The parameters without a default stay names, and so may stand for the input or for weights.
  const Function function = std::get<Function>(defined);
  Arguments arguments;
  for (const std::string_view name : required(*function.routine, false))
    arguments.push_back(
        {std::string(name), names_mode(name) ? Mode{} : attribute(Object(), name), name});
  const Object result = call_function(function, std::move(arguments));
  const std::vector<Object> all =
      result.as<List>() ? result.as<List>()->items : std::vector{result};
  for (const Object& item : all) {
    Module* model = item.as<Module>();
    if (model && model->is_container()) models_.push_back(model);
    // Each such function may call its own `model`.
    if (model && all.size() == 1) name_after(model, std::string(statement.text));
    if (item.as<Unknown>() && item.as<Unknown>()->kind == Unknown::Kind::failure && all.size() == 1)
      refuse(*item.as<Unknown>());
  }
  if (!all.empty() && all[0].as<Traced>()) results_ = steps_in(result);
}

/// The model's inputs and outputs.
Module& Reader::traced_model(Module& model) {
  line_ = model.line;
  if (model.kind == Module::Kind::functional) return model;
  const Routine* forward = routine_of(find_member(model.type, "forward"));
  if (!forward) forward = routine_of(find_member(model.type, "call"));
  Module* traced = make_module(Module::Kind::functional);
  Arguments arguments;
  for (const std::string_view name :
       forward ? required(*forward, true) : std::vector<std::string_view>()) {
    arguments.push_back(
        {"", names_mode(name) ? Object(Mode{}) : make_input(std::string(name)), name});
  }
  if (arguments.empty()) arguments.push_back({"", make_input("")});
  for (const Argument& argument : arguments) {
    if (argument.object.as<Traced>()) traced->inputs.push_back(step_of(argument.object));
  }
  next_input_.clear();
  const Object result = apply(model, std::move(arguments));
  if (forward) line_ = forward->definition ? forward->definition->line : line_;
  if (result.is(Kind::none)) fail("{} returns nothing", forward ? forward->name : "the model");
  traced->outputs = steps_in(result);
  return *traced;
}

/// Where no line has two inputs, the lines are a chain, and a name that nothing assigns stands for
/// the result of the line before it.
void Reader::link_placeholders() {
  std::vector<Step>& steps = trace_.steps;
  if (std::any_of(steps.begin(), steps.end(),
                  [](const Step& step) { return step.inputs.size() > 1; }))
    return;
  for (size_t i = 1; i < steps.size(); ++i) {
    Step& step = steps[i];
    const Step& before = steps[i - 1];
    if (step.inputs.empty() || before.is_input() || before.application == step.application)
      continue;
    const Application& own = trace_.applications[step.application];
    const Application& last = trace_.applications[before.application];
    // One that overwrites the last result with the first input is a placeholder, not a branch.
    const bool rereads_input =
        steps[step.inputs[0]].is_input() && !last.target.empty() && own.target != last.target;
    if (!last.is_bare && (!own.reads_placeholder || rereads_input)) continue;
    step.inputs[0] = i - 1;
    trace_.applications[step.application].inputs = step.inputs;
    line_ = step.line;
    if (!last.target.empty()) assume("its input is the result of the layer before it.");
  }
}

/// The model that the outermost lines make, with their last result.
Module& Reader::listed_model() {
  if (stray_in_list_) throw call::ErrorInLine(*stray_in_list_);
  if (!program_.is_script) link_placeholders();
  std::vector<size_t> inputs;
  std::set<size_t> used;
  for (const size_t step : trace_.needed_by(results_)) {
    used.insert(step);
    if (trace_.steps[step].is_input() && (inputs.empty() || !trace_.steps[step].is_sample()))
      inputs.push_back(step);
  }
  for (size_t i = 0; i < trace_.steps.size() && used.size() > inputs.size(); ++i) {
    const Step& step = trace_.steps[i];
    if (used.contains(i) ||
        (step.inputs.empty() && (program_.is_script || !step.is_declared() || step.name.empty())))
      continue;
    if (!program_.is_script) {
      throw call::ErrorInLine(
          step.line,
          "nothing uses its result. Join it with another, as in `z = x + y`, or take the line out");
    }
    line_ = trace_.steps[results_[0]].line;
    assume("the model ends here.");
    break;
  }
  return *make_functional(std::move(inputs), results_, /*is_keras=*/false);
}

std::variant<Outline, Reader::Lines> Reader::read() try {
  const std::string& text = *program_.text;
  is_tensorflow_1_ = strings::contains(text, "tf.placeholder") ||
                     strings::contains(text, "tf.layers.") || strings::contains(text, "tf.Session");
  trace_.expect_inputs_of(text);
  run(program_.statements);
  if (stray_) throw call::ErrorInLine(*stray_);
  if (program_.is_script && listed_.empty() && outermost_models().empty()) call_definitions();
  const std::vector<Module*> models = listed_.empty() ? outermost_models() : std::vector<Module*>();

  std::set<const Module*> parts;
  for (Module* model : models) walk(model, parts);
  for (const auto& [statement, module] : made_) {
    for (const auto& [name, child] : module->members) walk(child, parts);
  }
  // Whether lines apply something that belongs to none of the models. In a script only layers
  // count, as functions there look at the model's input and its result.
  const bool applies_more = std::any_of(
      trace_.applications.begin(), trace_.applications.end(), [&](const Application& use) {
        return !use.is_trial && !parts.contains(use.module) &&
               !(program_.is_script && (use.module->kind == Module::Kind::function ||
                                        use.module->kind == Module::Kind::weights));
      });
  Lines unused;
  bool lists_layers = false;
  for (const auto& [statement, module] : made_) {
    const bool is_model = std::find(models.begin(), models.end(), module) != models.end();
    if (module->was_applied || (parts.contains(module) && !is_model) ||
        (module->type && !source::is_model(*module->type)))
      continue;
    const bool is_bare = statement->kind == Form::expression;
    if (program_.is_script && !is_bare && !is_model &&
        (!models.empty() || !trace_.applications.empty()))
      continue;
    lists_layers |= !is_model || !module->label.empty();
    unused.insert(statement);
  }
  const auto any_model = [&](const auto& holds) {
    return std::any_of(models.begin(), models.end(), holds);
  };
  const bool stands_alone =
      program_.is_script
          ? !applies_more || any_model([](const Module* model) { return !model->was_applied; })
          : !applies_more && models.size() == 1;
  if (any_model([](const Module* model) { return model->kind == Module::Kind::functional; }) ||
      (!models.empty() && !lists_layers && stands_alone)) {
    Module& model = choose(models);
    Module& traced = traced_model(model);
    if (stray_) throw call::ErrorInLine(*stray_);
    return outline_of(model, traced);
  }
  if (!unused.empty() && listed_.empty()) return unused;
  Module& model = listed_model();
  return outline_of(model, model);
} catch (const call::ErrorInLine&) {
  throw;
} catch (const Error& error) {
  throw call::ErrorInLine(line_, error.what());
}

}  // namespace transom::source
