//! A schedule as text.

use std::fmt;

use super::{Place, Schedule, Step};

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} step(s), {} bytes of workspace", self.steps.len(), self.workspace)?;
        self.steps.iter().enumerate().try_for_each(|(index, step)| write!(f, "{index}: {step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.executor, self.operations().join(", "))?;
        if !self.after.is_empty() {
            write!(f, "; after {:?}", self.after)?;
        }
        writeln!(f)?;
        if let Some(engine) = self.engine() {
            writeln!(f, "    on {engine}")?;
        }
        for argument in &self.arguments {
            let access = if argument.writes { "writes" } else { "reads" };
            write!(f, "    {access} {}: {}", argument.name, argument.spec)?;
            match argument.place {
                Place::Given(_, 0) => writeln!(f),
                Place::Given(_, bytes) => writeln!(f, ", from byte {bytes}"),
                Place::Workspace(bytes) => writeln!(f, ", at byte {bytes} of the workspace"),
            }?;
        }
        match self.prepared.workspace {
            0 => Ok(()),
            bytes => writeln!(
                f,
                "    uses {bytes} bytes at byte {} of the workspace",
                self.workspace_start
            ),
        }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
