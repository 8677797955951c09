//! One node. For now it serves only the health routes.

use ferrymq_admin::Status;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

pub async fn run(settings: &Settings, stop: CancellationToken, on_ready: impl FnOnce() + Send) -> anyhow::Result<()> {
    let listener = settings.bind(settings.ports.http)?;
    std::fs::create_dir_all(&settings.data_dir)?;
    let leader_id = settings.peers.keys().next().copied();
    let (group, node_id) = (settings.group.clone(), settings.node_id);
    let status =
        Status { ready: true, leader: leader_id == Some(node_id), group, node_id, leader_id, ..Status::default() };
    on_ready();
    Ok(ferrymq_admin::serve(listener, move || status.clone(), stop).await?)
}
