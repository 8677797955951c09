//! Translates the requests for the key-value config, which is one document for the whole cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_access::Caller;
use ferrymq_control::{ChangeError, Document, EditDocument};
use ferrymq_model::Excerpt;
use ferrymq_model::access::Actions;
use ferrymq_wire::body::{JsonBody, KeyValues};
use ferrymq_wire::{Frame, request, response};

use super::Names;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

/// The namespace in which `mqadmin updateTopic -o true` writes `group:queues;...` for each topic. Only stock brokers
/// are told of it.
pub(super) const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";
/// FerryMQ's own namespace, whose stored keys stay hidden. Its two visible keys let stock tools see the document's
/// home, and move it.
const OWN_NAMESPACE: &str = Document::OWN_NAMESPACE;
const HOME: &str = "home";
const FORCED_HOME: &str = "forced_home";

pub(super) fn namespace(names: &Names, name: &str) -> Option<BTreeMap<String, String>> {
    let document = names.control.document();
    match name {
        OWN_NAMESPACE => (!document.home.is_empty()).then(|| [(HOME.to_owned(), document.home.clone())].into()),
        _ => Some(document.namespaces.get(name)?.values.clone()),
    }
}

pub(super) async fn edit(names: Arc<Names>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let edit = EditDocument {
        namespace: request.fields.require("namespace")?,
        key: request.fields.require("key")?,
        value: (request.code == request::PUT_KV_CONFIG).then(|| request.fields.require("value")).transpose()?,
    };
    let verb = if edit.value.is_some() { "put" } else { "delete" };
    let (namespace, key) = (Excerpt::from(&*edit.namespace), Excerpt::from(&*edit.key));
    let audit = names.begin(&caller, format!("{verb} the key {key} in {namespace}"))?;
    audit.end(match (&*edit.namespace, &*edit.key, &edit.value) {
        (OWN_NAMESPACE, key @ (HOME | FORCED_HOME), Some(to)) => names.control.move_home(to, key == FORCED_HOME).await,
        (OWN_NAMESPACE, ..) => Err(ChangeError::Refused(format!(
            "namespace {OWN_NAMESPACE} is reserved: only {HOME} and {FORCED_HOME} can be set, to a group's name"
        ))),
        _ => names.control.edit_document(edit).await,
    })?;
    Ok(Frame::success())
}

/// Checks the caller of a read, and makes the read show what was put just before through any node of the cluster.
async fn catch_up(names: &Names, caller: &Caller) -> Result<()> {
    names.check(caller, Actions::OBSERVE)?;
    names.catch_up().await?;
    names.control.catch_up_document().await;
    Ok(())
}

pub(super) async fn get(names: Arc<Names>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (name, key): (String, String) = (request.fields.require("namespace")?, request.fields.require("key")?);
    catch_up(&names, &caller).await?;
    let value = namespace(&names, &name).and_then(|mut values| values.remove(&key)).ok_or_else(|| {
        let remark = format!("namespace {} has no key {}", Excerpt::from(&*name), Excerpt::from(&*key));
        Failure::refused(response::QUERY_NOT_FOUND, remark)
    })?;
    Ok(Frame::success().with("value", value))
}

pub(super) async fn list(names: Arc<Names>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("namespace")?;
    catch_up(&names, &caller).await?;
    let table = namespace(&names, &name).ok_or_else(|| {
        Failure::refused(response::QUERY_NOT_FOUND, format_args!("namespace {} has no keys", Excerpt::from(&*name)))
    })?;
    Ok(Frame::success().with_body(KeyValues { table }.encode()))
}
