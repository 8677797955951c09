//! Generates the console's `proto.d.ts`: the JSON routes, and the messages that they use as serde writes them.

use std::collections::BTreeMap;

use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind, MessageDescriptor, MethodDescriptor};

const HEAD: &str = "\
// Generated from proto/ferrymq by: UPDATE_DOCS=1 cargo test -p ferrymq-proto console_types

/** A message in a request, where any field may be left out. */
export type Input<T> = { [K in keyof T]?: Input<T[K]> };
";

/// The declaration of each message, by its name.
type Declarations = BTreeMap<String, String>;

pub fn generate(pool: &DescriptorPool, has_json_route: impl Fn(&MethodDescriptor) -> bool) -> Result<String, String> {
    let (mut methods, mut messages) = (String::new(), Declarations::new());
    for service in pool.services() {
        for method in service.methods().filter(&has_json_route) {
            let (request, response) =
                (declare(&method.input(), &mut messages)?, declare(&method.output(), &mut messages)?);
            methods += &format!("  '{}/{}': [Input<{request}>, {response}];\n", service.name(), method.name());
        }
    }
    Ok(format!("{HEAD}\nexport interface Methods {{\n{methods}}}\n\n{}", String::from_iter(messages.into_values())))
}

/// Declares the message and all that it contains, and returns its name. A nested message is in its parent's namespace.
fn declare(message: &MessageDescriptor, messages: &mut Declarations) -> Result<String, String> {
    let name = message.full_name().trim_start_matches("ferrymq.admin.").to_owned();
    if !messages.contains_key(&name) {
        // The entry ends the recursion in a message that contains itself.
        messages.insert(name.clone(), String::new());
        let fields = message.fields().map(|field| Ok(format!(" {}: {};", field.name(), type_of(&field, messages)?)));
        let interface =
            format!("export interface {} {{{} }}", message.name(), fields.collect::<Result<String, String>>()?);
        let declaration = match name.rsplit_once('.') {
            Some((parent, _)) => format!("export namespace {parent} {{ {interface} }}\n"),
            None => interface + "\n",
        };
        messages.insert(name.clone(), declaration);
    }
    Ok(name)
}

fn type_of(field: &FieldDescriptor, messages: &mut Declarations) -> Result<String, String> {
    if field.containing_oneof().is_some_and(|oneof| !oneof.is_synthetic()) {
        return Err(format!("{} is in a oneof, which a JSON route cannot have; make it optional", field.full_name()));
    }
    let single = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            return Ok(format!("Record<string, {}>", type_of(&entry.map_entry_value_field(), messages)?));
        }
        Kind::Message(message) => declare(&message, messages)?,
        // Bytes are in base64.
        Kind::String | Kind::Bytes => "string".to_owned(),
        Kind::Bool => "boolean".to_owned(),
        _ => "number".to_owned(),
    };
    Ok(if field.is_list() {
        single + "[]"
    } else if field.supports_presence() && !field.parent_message().is_map_entry() {
        single + " | null"
    } else {
        single
    })
}
