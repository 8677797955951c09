//! Lays out the tables of `ferrymq cluster status`.

use ferrymq_proto::admin as pb;

use crate::output::{escape, notes, or_dash, titled};

pub fn describe(cluster: &pb::Cluster) -> String {
    if cluster.groups.is_empty() {
        return "No group is connected.".to_owned();
    }
    let groups = cluster.groups.iter().map(|group| {
        let notes = notes([
            (group.read_only, "read-only"),
            (cluster.home.as_ref() == Some(&group.name), "home"),
            (!group.members.iter().any(|member| member.role == "leader"), "NO LEADER"),
        ]);
        let members = group.trouble.as_deref().map_or_else(|| members(&group.members), escape::line);
        format!("group {}: term {}, command level {}{notes}\n{members}", group.name, group.term, group.level)
    });
    Vec::from_iter(groups).join("\n\n")
}

fn members(members: &[pb::Member]) -> String {
    let rows = members.iter().map(|member| {
        let (lag, release) = (or_dash(member.lag), or_dash(member.release.as_ref()));
        [member.node_id.to_string(), member.address.clone(), member.role.clone(), lag, release, state(member)]
    });
    titled(["NODE", "ADDRESS", "ROLE", "LAG", "RELEASE", "STATE"], rows).unwrap_or_default()
}

pub fn state(member: &pb::Member) -> String {
    let state = member.trouble.as_deref().unwrap_or("ready");
    let progress = member.progress.as_ref().map(|it| format!(": {} of {} {}", it.done, it.total, it.step));
    let full = if member.disk_full { "; its disk is full" } else { "" };
    let damage = (member.damaged_entries > 0).then(|| format!("; {} entries are damaged", member.damaged_entries));
    format!("{state}{}{full}{}", progress.unwrap_or_default(), damage.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_says_what_a_member_is_doing() {
        let member = |node_id, role: &str| pb::Member {
            node_id,
            address: format!("mq-{node_id}:10912"),
            role: role.to_owned(),
            ..Default::default()
        };
        let progress = Some(pb::member::Progress { step: "entries".to_owned(), done: 3, total: 40 });
        let members = vec![
            pb::Member { lag: Some(0), release: Some("0.1.0".to_owned()), disk_full: true, ..member(1, "leader") },
            pb::Member { trouble: Some("fetching a snapshot".to_owned()), progress, ..member(2, "joining") },
        ];
        let group =
            pb::Group { name: "a".to_owned(), term: 7, level: 1, read_only: true, members, ..Default::default() };
        let expected = "\
group a: term 7, command level 1, read-only
NODE  ADDRESS     ROLE     LAG  RELEASE  STATE
1     mq-1:10912  leader   0    0.1.0    ready; its disk is full
2     mq-2:10912  joining  -    -        fetching a snapshot: 3 of 40 entries";
        assert_eq!(describe(&pb::Cluster { groups: vec![group], ..Default::default() }), expected);
    }
}
