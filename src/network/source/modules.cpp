// Layers and their containers: how they are made, and what applying one does.

#include "dialects/call/signature.hpp"
#include "io/strings.hpp"
#include "network/source/reader.hpp"

namespace transom::source {
namespace {

using call::is_among;

bool is_sequential(const Module& module) {
  return module.kind == Module::Kind::sequential ||
         (module.type && call::last_part(module.type->root) == "Sequential");
}

}  // namespace

Module* Reader::make_layer(const std::string& name, const Arguments& arguments) {
  Module* layer = make_module(Module::Kind::layer);
  layer->syntax.name = name;
  Arguments plain = arguments;
  for (Argument& argument : plain) {
    if (argument.keyword == "name" && argument.object.is(Kind::string))
      layer->own_name = variable_scope_ + text_of(argument.object);
    const bool is_activation = argument.keyword == "activation" ||
                               (call::last_part(name) == "Activation" && argument.keyword.empty());
    const Unknown* named = argument.object.as<Unknown>();
    const bool is_usual =
        named && named->is_name() && !usual_name(named->text).starts_with("keras.ops");
    if (!is_activation || argument.object.value() || is_usual) continue;
    layer->function = std::exchange(argument.object, Object());
    layer->members.emplace_back("activation", *layer->function);
  }
  add_arguments(layer->syntax, plain);
  // The layer keeps its sizes, whatever it is applied to later.
  for (call::Argument& argument : layer->syntax.arguments)
    argument.value = settled(std::move(argument.value));
  note_dialect(layer->syntax);
  return layer;
}

Module* Reader::make_functional(std::vector<size_t> inputs, std::vector<size_t> outputs,
                                bool is_keras) {
  Module* model = make_module(Module::Kind::functional);
  const std::vector<size_t> needed = trace_.needed_by(outputs, inputs);
  spend(4 * needed.size());
  std::map<size_t, size_t> numbers;
  for (const size_t step : needed) {
    if (!trace_.steps[step].is_input())
      numbers.emplace(trace_.steps[step].application, numbers.size());
  }
  std::vector<size_t> order;
  order.reserve(numbers.size());
  for (const auto& [application, number] : numbers) order.push_back(application);
  if (dialect() == Dialect::keras) order = trace_.in_keras_order(outputs, needed);
  std::set<Module*> seen;
  for (const size_t application : order) {
    Module* module = trace_.applications[application].module;
    const bool has_variable = !is_keras && !module->variable.empty() && !module->is_listed;
    if (module->kind == Module::Kind::weights || !seen.insert(module).second) continue;
    model->members.emplace_back(!module->label.empty() ? module->label
                                : has_variable         ? module->variable
                                                       : std::to_string(numbers.at(application)),
                                module);
  }
  model->inputs = std::move(inputs);
  model->outputs = std::move(outputs);
  return model;
}

Object Reader::instantiate(Class& type, Arguments arguments) {
  const std::string_view name = type.definition->text;
  const bool is_layer = !call::signatures_named(type.root).empty();
  if (is_layer)
    refuse_construct(fmt::format("{:.60}, which derives from the layer {:.60},", name, type.root));
  // A plain class may hold settings. A data set or a callback is none of our business.
  if (!is_model(type) && !type.root.empty()) {
    return make(Unknown{
        Unknown::Kind::result, std::string(name),
        fmt::format("{:.60} derives from {:.60}, and so is no model", name, type.root), line_});
  }
  const std::string_view root = call::last_part(type.root);
  if (is_model(type) && !likely_dialect_)
    likely_dialect_ = is_among(root, "Model Layer") ? Dialect::keras : Dialect::torch;
  Module* instance = make_module(Module::Kind::instance);
  instance->type = &type;
  const Setting constructors(constructors_, constructors_ + (is_model(type) ? 1 : 0));
  const Object* constructor = find_member(&type, "__init__");
  if (const auto* function = constructor ? std::get_if<Function>(constructor) : nullptr) {
    call_function({function->routine, instance}, std::move(arguments));
  } else {
    construct_base(*instance, arguments);
  }
  return instance;
}

/// What the constructor of the framework's own class does, or that of a data class.
void Reader::construct_base(Module& instance, const Arguments& arguments) {
  if (is_sequential(instance)) return fill(instance, arguments);
  for (const Argument& argument : arguments) {
    if (argument.object.as<Module>() == &instance || is_among(argument.keyword, "name dynamic"))
      continue;
    if (argument.keyword == "input_shape") {
      instance.input = {{"Input", {{"", value_of(argument.object, argument.source)}}}};
    } else if (argument.keyword == "trainable" ||
               (!argument.keyword.empty() && !is_model(*instance.type))) {
      set_member(instance, argument.keyword, argument.object);
    } else {
      refuse_construct(fmt::format("the argument {:.60} for the base of {:.60}", argument.source,
                                   instance.type->definition->text));
    }
  }
}

Object Reader::call_super(std::string_view name, Arguments arguments) {
  Module* self = scope_->self;
  if (!self || !scope_->owner || !self->type) return {};
  const Object* inherited = find_member(scope_->owner->base, name);
  if (const auto* function = inherited ? std::get_if<Function>(inherited) : nullptr)
    return call_function({function->routine, self}, std::move(arguments));
  if (name == "__init__") construct_base(*self, arguments);
  if (is_among(name, "__init__ build")) return {};
  if (is_among(name, "forward call") && is_sequential(*self) && !arguments.empty())
    return apply_children(*self, arguments[0].object);
  refuse_construct(fmt::format("super().{:.60}", name));
}

std::optional<Object> Reader::member(Module& module, std::string_view name) {
  spend(module.members.size() / kBytesOfWork);
  for (const auto& [own, object] : module.members) {
    if (own != name || module.kind == Module::Kind::layer) continue;
    if (module.kind == Module::Kind::options && (in_model() || builds(*statement_)))
      assume("the script's options have their defaults.");
    return object;
  }
  if (const Object* shared = find_member(module.type, name)) {
    const auto* function = std::get_if<Function>(shared);
    if (!function) return *shared;
    const Function method{function->routine, &module};
    return method.routine->decorator == "property" ? call_function(method, {}) : method;
  }
  if (name == "training") return Mode{};
  if (name == "_modules") return children_of(module);
  const bool is_end = is_among(name, "input inputs output outputs");
  if (is_end || name == "layers") build(module);
  if (name == "layers" && module.is_container()) {
    std::vector<Object> layers = items_of(&module);
    // Keras lists the inputs of a functional model too.
    layers.insert(layers.begin(),
                  module.kind == Module::Kind::functional ? module.inputs.size() : 0,
                  unknown_name("InputLayer", Unknown::Kind::undefined));
    return make_list(std::move(layers));
  }
  if (is_end && !module.outputs.empty()) {
    std::vector<Object> ends;
    for (const size_t step : name[0] == 'i' ? module.inputs : module.outputs)
      ends.emplace_back(make(Traced{step}));
    return ends.size() == 1 && !name.ends_with('s') ? ends[0] : make_list(std::move(ends));
  }
  if (module.kind == Module::Kind::layer &&
      is_among(
          name,
          "in_channels out_channels in_features out_features num_features filters units groups")) {
    Value value = call::bind(module.syntax, {.dialect = dialect(), .in_network = true}).value(name);
    if (value.kind == Kind::integer) return value;
  }
  return std::nullopt;
}

/// A dictionary of them by name.
List* Reader::children_of(const Module& module) {
  List* children = make_list({}, List::Kind::dictionary);
  for (const auto& [own, child] : module.members) {
    if (child.as<Module>()) set_entry(*children, make_string(own), child);
  }
  return children;
}

/// Keras applies the layers of a Sequential as soon as it knows their input.
void Reader::build(Module& sequential) {
  if (sequential.kind != Module::Kind::sequential || sequential.members.empty() || in_model() ||
      dialect() != Dialect::keras)
    return;
  const Module* first = sequential.members[0].second.as<Module>();
  if (!first || first->outputs.size() > 1) return;
  if (sequential.inputs.empty()) sequential.inputs = {make_input("")->step};
  Object x = make(Traced{sequential.inputs[0]});
  for (const Object& item : items_of(&sequential)) {
    Module& child = *item.as<Module>();
    const bool is_built = child.inputs == steps_in(x) && child.outputs.size() == 1 &&
                          child.kind != Module::Kind::functional;
    if (is_built) {
      x = make(Traced{child.outputs[0]});
    } else {
      x = apply(child, {{"", x}});
    }
  }
  sequential.outputs = steps_in(x);
}

void Reader::add_option(Module& options, const Arguments& arguments) {
  std::string name;
  for (const auto& [keyword, object, source] : arguments) {
    if (keyword == "dest" || (keyword.empty() && !name.starts_with("--"))) name = text_of(object);
  }
  name = strings::trim(name, "-");
  std::replace(name.begin(), name.end(), '-', '_');
  const Argument* action = find_argument(arguments, "action");
  if (const Argument* fallback = find_argument(arguments, "default")) {
    // The option's type converts a default that is a string.
    const Argument* type = find_argument(arguments, "type");
    if (!fallback->object.is(Kind::string) || !type || type->source == "str")
      set_member(options, name, fallback->object);
  } else if (action && is_among(text_of(action->object), "store_true store_false")) {
    set_member(options, name, call::truth_value(text_of(action->object) == "store_false"));
  }
}

void Reader::set_member(Module& module, std::string_view name, const Object& object) {
  if (name == "trainable") {
    module.is_frozen = !object.value() || object.value()->integer == 0;
    return;
  }
  // A functional model's layers are fixed, whatever else it is given.
  if (module.kind == Module::Kind::functional || (is_among(name, "name _name") && !module.type))
    return;
  if (!module.is_container() || is_among(name, "forward call"))
    refuse_change(fmt::format("a change to the {:.60} of a layer that is already made", name));
  spend(4 + module.members.size() / kBytesOfWork + name.size());
  for (auto& [own, old] : module.members) {
    if (own != name) continue;
    old = object;
    return;
  }
  module.members.emplace_back(name, object);
}

Object Reader::module_method(Module& module, std::string_view name, const Arguments& arguments) {
  if (module.kind == Module::Kind::options && name == "add_argument") add_option(module, arguments);
  if (module.kind == Module::Kind::options && name == "parse_args" &&
      (arguments.empty() || items_of(arguments[0].object).empty()))
    return &module;
  if (const Argument* wanted =
          name == "get_layer" ? find_argument(arguments, "name", 0) : nullptr) {
    build(module);
    for (const Object& child : items_of(&module)) {
      if (child.as<Module>() && child.as<Module>()->own_name == text_of(wanted->object))
        return child;
    }
  }
  const bool holds_list = is_sequential(module) || module.kind == Module::Kind::collection;
  if (holds_list && is_among(name, "add append extend update") && !arguments.empty()) {
    if (name == "add" && !lenient_ && !likely_dialect_) likely_dialect_ = Dialect::keras;
    is_among(name, "add append") ? add_child(module, arguments[0].object) : fill(module, arguments);
    return &module;
  }
  if (is_among(name, "add_module register_buffer register_parameter") && arguments.size() > 1) {
    if (holds_list && arguments[1].object.as<Unknown>()) refuse(*arguments[1].object.as<Unknown>());
    set_member(module, text_of(arguments[0].object), arguments[1].object);
    return {};
  }
  if (name == "add_weight") {
    Module* weights = make_weights(Object(), find_argument(arguments, "shape", 0));
    if (const Argument* own = find_argument(arguments, "name"))
      weights->own_name = text_of(own->object);
    return weights;
  }
  if (is_among(name, "forward call __call__")) return apply(module, arguments);
  if (is_among(name, "children values keys items named_children")) {
    return list_method(*children_of(module),
                       name == "children"         ? "values"
                       : name == "named_children" ? "items"
                                                  : name,
                       {});
  }
  if (name == "apply" && !arguments.empty()) {
    const auto* function = std::get_if<Function>(&arguments[0].object);
    if (function && function->routine->definition &&
        sets_attributes(*function->routine->definition))
      refuse_change(fmt::format("apply({:.60}), which changes layers that are already made,",
                                arguments[0].source));
  }
  if (name == "pop" && arguments.empty() && module.kind == Module::Kind::sequential &&
      !module.members.empty() && !module.is_listed) {
    const Object last = module.members.back().second;
    module.members.pop_back();
    module.outputs.clear();
    return last;
  }
  if (is_among(name, "load_state_dict load_weights set_weights apply"))
    assume("weights come from a file or from the layers' own initialisers, not from this line.");
  if (is_among(name, "to cuda cpu float eval train apply requires_grad_")) {
    check_float32(arguments);
    return &module;
  }
  if (is_among(name, "half double bfloat16 pop insert add append") ||
      name.starts_with("register_forward"))
    refuse_change(fmt::format("the method {:.60} of a layer", name));
  if (applications_ > 0 && !is_among(name, "add_loss add_metric log"))
    fail("the text does not define the layer or method {:.60}. Define it, or {}", name, kPythonWay);
  return make(Unknown{Unknown::Kind::result, std::string(name),
                      fmt::format("the text does not give the result of {:.60}()", name), line_});
}

void Reader::fill(Module& container, const Arguments& arguments) {
  for (const auto& [keyword, object, source] : arguments) {
    const List* list = object.as<List>();
    if (keyword == "trainable") {
      if (!lenient_) set_member(container, keyword, object);
    } else if (!is_among(keyword, "layers modules") && !keyword.empty() && !object.as<Module>()) {
      if (keyword != "name" && !lenient_)
        fail("Sequential has no argument {:.60}. It takes layers, trainable and name", keyword);
    } else if (!list) {
      add_child(container, object);
    } else {
      const std::vector<Object> items = make_list(list->items)->items;
      for (size_t i = 0; i < items.size(); ++i)
        add_child(container, items[i],
                  list->kind == List::Kind::dictionary ? text_of(list->keys[i]) : "");
    }
  }
}

void Reader::add_child(Module& container, const Object& child, std::string name) {
  if (child.as<Unknown>() && !child.as<Unknown>()->is_name()) refuse(*child.as<Unknown>());
  if (child.is(Kind::none) && lenient_) return;
  if (child.as<Traced>() && trace_.steps[step_of(child)].is_declared()) {
    auto& next_input = container.is_listed ? next_input_ : container.next_input;
    next_input.assign(1, trace_.steps[step_of(child)].syntax);
    return;
  }
  Module* module = child.as<Module>();
  if (!module) {
    if (child.as<Unknown>() && !call::signatures_named(child.as<Unknown>()->text).empty())
      fail("{}", call::not_a_layer(child.as<Unknown>()->text));
    if (child.as<Unknown>()) refuse(*child.as<Unknown>());
    fail("a Sequential takes layers, but is given a tensor, a class or a value");
  }
  if (!container.next_input.empty()) module->input = std::exchange(container.next_input, {});
  if (name.empty())
    name = module->label.empty() ? std::to_string(container.members.size()) : module->label;
  spend(4 + name.size() / kBytesOfWork);
  container.members.emplace_back(std::move(name), module);
  module->is_frozen |= container.is_listed && container.is_frozen;
  if (container.is_listed) list(*module, /*is_outermost=*/false);
}

Object Reader::apply(Module& module, Arguments arguments) {
  const Setting depth = deeper();
  if (arguments.empty()) fail("a layer is called without its input");
  for (Argument& argument : arguments) {
    if (&argument == arguments.data() || (argument.keyword.empty() && !in_model() && module.type))
      argument.object = as_tensor(argument.object);
  }
  const Setting application = applying(module, arguments);
  const Setting scope(module_, module.kind == Module::Kind::function ? module_ : &module);
  module.was_applied = true;
  if (!module.input.empty()) next_input_ = module.input;
  Object result = apply_kind(module, std::move(arguments));
  // Keras keeps the ends of a layer's first use.
  if (applications_ == 1 && module.outputs.empty() && result.as<Traced>()) {
    module.inputs = trace_.applications.back().inputs;
    module.outputs = {step_of(result)};
  }
  return result;
}

Object Reader::apply_kind(Module& module, Arguments arguments) {
  const Expression written{.source = "this line"};
  switch (module.kind) {
    case Module::Kind::layer:
    case Module::Kind::function: {
      Object result = apply_layer(module, arguments);
      if (!module.function) return result;
      return invoke(*module.function, {{"", result, "x"}}, written);
    }
    case Module::Kind::lambda:
      return invoke(module.function.value_or(Object()), {arguments[0]}, written);
    case Module::Kind::sequential:
      return apply_children(module, arguments[0].object);
    case Module::Kind::instance:
      return apply_instance(module, std::move(arguments));
    case Module::Kind::functional:
      return replay(module, arguments);
    default:
      fail("weights and lists of modules cannot be called");
  }
}

Object Reader::apply_layer(Module& layer, const Arguments& arguments) {
  call::Syntax syntax = layer.syntax;
  const Object& input = arguments[0].object;
  const bool merges = is_among(call::last_part(syntax.name),
                               "Add Subtract Multiply Average Maximum Minimum Concatenate");
  if (merges ? !input.as<List>() || input.as<List>()->items.empty() : !input.as<Traced>()) {
    fail("{:.60} takes {}, but is given {:.60}{}", syntax.name,
         merges ? "a list of tensors" : "one tensor",
         arguments[0].source.empty() ? "something else" : arguments[0].source,
         input.as<Module>() ? ", which is a layer: call that on its input, as in ReLU()(x)" : "");
  }
  Arguments rest(arguments.begin() + 1, arguments.end());
  for (Argument& argument : rest) {
    if (!argument.keyword.empty()) continue;
    const bool is_size =
        argument.object.as<List>() || std::holds_alternative<ShapeOf>(argument.object);
    argument.keyword = is_size                        ? "output_size"
                       : argument.object.as<Traced>() ? "indices"
                                                      : "training";
  }
  // Keras takes these for any layer.
  const bool has_modes =
      strings::contains(syntax.name, "Dropout") || strings::contains(syntax.name, "BatchNorm");
  std::erase_if(
      rest, [&](const Argument& argument) { return argument.keyword == "training" && !has_modes; });
  add_arguments(syntax, rest);
  return aliased(emit(std::move(syntax), layer, &input), input);
}

Object Reader::apply_children(Module& sequential, Object x) {
  // A child may add to the container.
  for (size_t i = 0; i < sequential.members.size(); ++i) {
    if (Module* child = sequential.members[i].second.as<Module>()) x = apply(*child, {{"", x}});
  }
  return x;
}

Object Reader::apply_instance(Module& instance, Arguments arguments) {
  const auto method = [&](std::string_view name) {
    const Object* found = find_member(instance.type, name);
    const auto* function = found ? std::get_if<Function>(found) : nullptr;
    return function ? std::optional(Function{function->routine, &instance}) : std::nullopt;
  };
  if (const std::optional<Function> build = method("build");
      build && method("call") && !member(instance, "built")) {
    const Object& input = arguments[0].object;
    std::vector<Object> shapes;
    for (const size_t step : steps_in(input)) shapes.emplace_back(ShapeOf{step});
    call_function(*build, {{"", input.as<Traced>() ? shapes[0] : make_list(shapes)}});
    set_member(instance, "built", call::truth_value(true));
  }
  for (const std::string_view name : {"__call__", "forward", "call"}) {
    if (const std::optional<Function> function = method(name))
      return call_function(*function, std::move(arguments));
  }
  if (is_sequential(instance)) return apply_children(instance, arguments[0].object);
  throw call::ErrorInLine(
      instance.type->definition->line,
      fmt::format(
          "the class {:.60} has no forward or call. If the text has one, indent it as __init__ is",
          instance.type->definition->text));
}

Object Reader::replay(const Module& functional, const Arguments& arguments) {
  const std::vector<size_t> given = steps_in(arguments[0].object);
  if (given.size() != functional.inputs.size())
    fail("a model of {} inputs is given {}", functional.inputs.size(), given.size());
  std::map<size_t, size_t> copies;
  for (size_t i = 0; i < given.size(); ++i) copies[functional.inputs[i]] = given[i];
  for (const size_t index : trace_.needed_by(functional.outputs, functional.inputs)) {
    Step step = trace_.steps[index];
    if (step.is_input())
      throw call::ErrorInLine(
          functional.line, "the model's outputs depend on a tensor that is not among its inputs");
    for (size_t& input : step.inputs) input = copies.at(input);
    copies[index] = add_step(std::move(step));
  }
  std::vector<Object> results;
  results.reserve(functional.outputs.size());
  for (const size_t output : functional.outputs)
    results.emplace_back(make(Traced{copies.at(output)}));
  return results.size() == 1 ? results[0] : make_list(std::move(results));
}

}  // namespace transom::source
