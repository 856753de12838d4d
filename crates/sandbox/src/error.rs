use outboard_guest::protocol::{Fault, FaultKind};

use crate::{Error, FileProblem};

pub(crate) fn unresponsive() -> Error {
    Error::Failed("the sandbox has stopped answering; put it to sleep to start it afresh".into())
}

pub(crate) fn from_guest(Fault { kind, message }: Fault) -> Error {
    match kind {
        FaultKind::NotFound => Error::file(FileProblem::NotFound, message),
        FaultKind::Denied => Error::file(FileProblem::Denied, message),
        FaultKind::NoSpace => Error::file(FileProblem::NoSpace, message),
        FaultKind::Invalid | FaultKind::NoShell => Error::Invalid(message),
        FaultKind::TooLarge => Error::TooLarge(message),
        FaultKind::Interrupted => Error::Interrupted,
        FaultKind::OtherBoot => Error::OutcomeUnknown,
        // The guest does not know its sandbox's id; the caller fills it in.
        FaultKind::Fenced => Error::Owned(String::new()),
        _ => Error::Failed(message),
    }
}
