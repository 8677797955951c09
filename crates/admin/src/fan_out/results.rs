//! One outcome from the results of several groups, some of which may have failed.
//!
//! A group that has not answered is never taken for one that lacks what was asked about.

use std::fmt::Write;

use ferrymq_proto::admin as pb;
use tonic::{Code, Status};

/// A value for each group, in the order of the groups' names.
type ByGroup<T> = Vec<(String, T)>;

pub struct GroupResults<A>(pub ByGroup<Result<A, Status>>);

/// Whether the failure is the node's, and says nothing about the request itself.
pub fn is_unavailable(status: &Status) -> bool {
    status.code() == Code::Unavailable
}

impl<A> GroupResults<A> {
    /// For a read: the answers of the groups that have what was asked about, and the groups that are unavailable. Fails
    /// if there is no such answer.
    pub fn partial(self) -> Result<(ByGroup<A>, Vec<pb::Missing>), Status> {
        let (mut parts, mut missing, mut absent, is_alone) = (Vec::new(), Vec::new(), None, self.0.len() == 1);
        for (group, answer) in self.0 {
            match answer {
                Ok(part) => parts.push((group, part)),
                Err(status) if is_alone => return Err(status),
                Err(status) if is_unavailable(&status) => {
                    missing.push(pb::Missing { group, cause: status.message().into() })
                }
                Err(status) if status.code() == Code::NotFound => absent = Some(status),
                Err(status) => return Err(status),
            }
        }
        match absent {
            _ if !parts.is_empty() => Ok((parts, missing)),
            Some(absent) if missing.is_empty() => Err(absent),
            _ => {
                let silent = missing.iter().map(|it| format!("group {} has not answered: {}", it.group, it.cause));
                let others = absent.map(|absent| format!("in the others, {}", absent.message()));
                Err(Status::unavailable(Vec::from_iter(silent.chain(others)).join(". ")))
            }
        }
    }

    /// As [`complete`](Self::complete), for a change whose answer is empty.
    pub fn done(self, needless: Code) -> Result<pb::Empty, Status> {
        self.complete(needless).map(|_| pb::Empty {})
    }

    /// For a change: the answers of all groups. Fails if any group has failed. The code `needless` says that a group had
    /// nothing to do, and counts as a failure only if all groups give it.
    pub fn complete(self, needless: Code) -> Result<ByGroup<A>, Status> {
        let (mut parts, mut failed, mut spared, is_alone) = (Vec::new(), None, None, self.0.len() == 1);
        for (group, answer) in self.0 {
            match answer {
                Ok(part) => parts.push((group, part)),
                Err(status) if is_alone => return Err(status),
                Err(status) if status.code() == needless => spared = Some(status),
                Err(status) => _ = failed.get_or_insert((group, status)),
            }
        }
        let Some((group, status)) = failed else {
            return spared.filter(|_| parts.is_empty()).map_or(Ok(parts), Err);
        };
        let mut told = format!("in group {group}: {}", status.message());
        if !parts.is_empty() {
            let done = Vec::from_iter(parts.into_iter().map(|(group, _)| group)).join(", ");
            _ = write!(told, ". It is done in {done}, and may be asked for again");
        }
        Err(Status::new(status.code(), told))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(codes: &[Code]) -> GroupResults<()> {
        let answer = |code| if code == Code::Ok { Ok(()) } else { Err(Status::new(code, "why")) };
        GroupResults(('a'..).zip(codes).map(|(group, &code)| (group.into(), answer(code))).collect())
    }

    #[test]
    fn a_silent_group_is_never_taken_for_one_that_lacks_the_name() {
        use Code::{NotFound, Unavailable};
        let read =
            |codes| answers(codes).partial().map(|(it, missing)| (it.len(), missing.len())).map_err(|it| it.code());
        assert_eq!(read(&[Code::Ok, NotFound, Unavailable]), Ok((1, 1)));
        assert_eq!(read(&[NotFound, NotFound]), Err(NotFound));
        assert_eq!(read(&[NotFound, Unavailable]), Err(Unavailable));

        assert_eq!(answers(&[NotFound, Code::Ok]).complete(NotFound).unwrap().len(), 1);
        assert_eq!(answers(&[NotFound, NotFound]).complete(NotFound).unwrap_err().code(), NotFound);
        let half_done = answers(&[Code::Ok, Unavailable]).complete(NotFound).unwrap_err();
        assert_eq!(half_done.message(), "in group b: why. It is done in a, and may be asked for again");
    }
}
