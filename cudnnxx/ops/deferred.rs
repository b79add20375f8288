//! One-call operations inside a recording, which are put off and then compiled as one graph.

use std::any::Any;
use std::sync::Arc;

use super::recipe::{Describe, Recipe};
use crate::backend::ports;
use crate::compile::Purpose;
use crate::compile::merge::Merged;
use crate::cuda::access::Access;
use crate::cuda::capture::{self, Deferred};
use crate::cuda::{KeepAlive, Owner};
use crate::descriptor::route::Slot;
use crate::launch::arguments::Arguments;
use crate::launch::handle::expect_apart;
use crate::launch::kernel::Port;
use crate::launch::operand::Operand;
use crate::{Cudnn, Error, Graph, Result};

struct Calls {
    dnn: Cudnn,
    merged: Merged,
    /// The memory that they read as earlier steps left it, which no new buffer may take meanwhile.
    read: Vec<Owner>,
}

impl Cudnn {
    /// Checks a call, and adds it to those that this thread's recording has put off.
    #[cold]
    pub(super) fn defer(&self, call: &Arguments<'_>, describe: Describe<'_>) -> Result<()> {
        let mut described = Default::default();
        call.route(&mut |route| Recipe::graph(route, call, describe).map(|both| described = both))?;
        let (graph, slots): (Graph, Vec<Slot>) = described;
        expect_apart(call.operation, &call.operands)?;
        let touches = call.operands.iter().map(Operand::touch);
        let lent = capture::with(self.stream(), |capture| capture.admit(touches))?;
        let place = |(slot, port): (&Slot, Port)| {
            let (operand, offset) = slot.operand().filter(|_| slot.fits(&port))?;
            Some((operand, lent[operand].part(offset, port.spec.bytes(), port.writes)))
        };
        let places: Option<(Vec<_>, Vec<_>)> = slots.iter().zip(ports(&graph)).map(place).collect();
        let (operands, accesses) = places.ok_or_else(|| {
            Error::invalid(call.operation, "internal error: a tensor does not fit its port")
        })?;

        let accepts =
            |calls: &Calls| calls.dnn.is_same(self) && calls.merged.accepts(&graph, &accesses);
        if !self.with_deferred(|calls| Ok(accepts(calls)))? {
            capture::flush()?;
        }
        self.with_deferred(|calls| {
            let read = calls.merged.append(&graph, &accesses, &call.scalars)?;
            let owner = |port: usize| call.operands[operands[port]].touch().owner;
            calls.read.extend(read.into_iter().filter_map(owner).map(KeepAlive::keep_alive));
            Ok(())
        })
    }

    fn with_deferred<R>(&self, body: impl FnOnce(&mut Calls) -> Result<R>) -> Result<R> {
        capture::with(self.stream(), |capture| {
            let start = || Calls { dnn: self.clone(), merged: Merged::default(), read: Vec::new() };
            let calls: &mut dyn Any =
                &mut **capture.deferred.get_or_insert_with(|| Box::new(start()));
            body(calls.downcast_mut().expect("only calls are deferred"))
        })
    }
}

impl Deferred for Calls {
    fn must_precede(&self, access: &Access) -> bool {
        self.merged.conflicts_with(access)
    }

    fn record(self: Box<Self>) -> Result<()> {
        let Self { dnn, merged, read: _read } = *self;
        let live = capture::with(dnn.stream(), |capture| Ok(capture.live_temporaries()))?;
        let Some((graph, accesses)) = merged.finish(&live)? else { return Ok(()) };
        let schedule = Arc::new(dnn.compile(&graph, Purpose::Replay)?);
        // SAFETY: each access is to memory of its port's spec, which was lent for this stream. The
        // recording keeps it, or it is a temporary that is live. Only an update shares an output's.
        unsafe { schedule.record(&dnn, &accesses) }
    }
}
