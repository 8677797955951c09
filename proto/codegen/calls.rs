//! Generates the Rust side of the admin API's calls, for the types in `src/call.rs`.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use heck::{ToShoutySnakeCase, ToSnakeCase};
use protox::prost_reflect::{DescriptorPool, MethodDescriptor};

const GROUP_METHODS: &str = "\
fn group(&self) -> &str { &self.group }
fn group_mut(&mut self) -> &mut String { &mut self.group }
";

/// Returns the modules `rpc` and `json_routes`, and `GroupScoped` for each request that has a field `group`.
pub fn generate(
    pool: &DescriptorPool,
    has_json_route: impl Fn(&MethodDescriptor) -> bool,
) -> Result<String, fmt::Error> {
    let (mut constants, mut routes, mut scoped) = (String::new(), String::new(), BTreeSet::new());
    for service in pool.services() {
        let (service_name, module) = (service.name(), service.name().to_snake_case());
        let mut adds = String::new();
        for method in service.methods() {
            let (name, request, response) = (method.name(), method.input(), method.output());
            let (constant, path) = (name.to_shouty_snake_case(), format!("/{}/{name}", service.full_name()));
            let rpc = format!("Rpc<{}, {}>", request.name(), response.name());
            writeln!(constants, "pub const {constant}: {rpc} = Rpc::new({path:?});")?;
            if request.get_field_by_name("group").is_some() {
                scoped.insert(request.name().to_owned());
            }
            if has_json_route(&method) {
                let handler =
                    format!("|service, request| async move {{ service.{}(request).await }}", name.to_snake_case());
                writeln!(adds, "routes.add(\"/api/{service_name}/{name}\", service, {handler});")?;
            }
        }
        if !adds.is_empty() {
            let service = format!("&std::sync::Arc<impl {module}_server::{service_name}>");
            writeln!(routes, "pub fn {module}(service: {service}, routes: &mut impl JsonRoutes) {{\n{adds}}}")?;
        }
    }
    let mut out = format!(
        "/// A constant for each method.\npub mod rpc {{\nuse super::*;\n{constants}}}\n\
         /// A function for each service, which adds the methods that have the option `json`.\n\
         pub mod json_routes {{\nuse super::*;\n{routes}}}\n"
    );
    for request in scoped {
        writeln!(out, "impl GroupScoped for {request} {{\n{GROUP_METHODS}}}")?;
    }
    Ok(out)
}
