//! The driver's stream captures and graphs. The context must be current for each call.

use std::{ptr, slice};

use cudnn_sys::cuda as sys;

use crate::Result;
use crate::error::report;
use crate::native::ffi::cuda;

/// A graph that a capture has yielded.
pub(super) struct RawGraph(pub sys::CUgraph);

/// Starts a capture that any thread may end, and that forbids no other call.
///
/// # Safety
/// `stream` is live.
pub(super) unsafe fn begin(stream: sys::CUstream) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { cuda!(cuStreamBeginCapture_v2(stream, sys::CU_STREAM_CAPTURE_MODE_RELAXED)) }
}

/// The graph that `stream` is captured into, and the nodes that its next work will follow.
///
/// # Safety
/// `stream` is live, and is being captured.
pub(crate) unsafe fn position(
    stream: sys::CUstream,
) -> Result<(sys::CUgraph, Vec<sys::CUgraphNode>)> {
    let mut status = sys::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut graph = ptr::null_mut();
    let mut ends = ptr::null();
    let mut count = 0;
    let id = ptr::null_mut();
    // SAFETY: the pointers are to locals, and the array is valid until the next stream call.
    unsafe {
        cuda!(cuStreamGetCaptureInfo_v2(
            stream,
            &mut status,
            id,
            &mut graph,
            &mut ends,
            &mut count
        ))?;
        Ok((
            graph,
            if count == 0 { Vec::new() } else { slice::from_raw_parts(ends, count).to_vec() },
        ))
    }
}

/// Makes the next work on `stream` follow `nodes`, and nothing else.
///
/// # Safety
/// `stream` is live, and is being captured into the graph of `nodes`.
pub(crate) unsafe fn follow(stream: sys::CUstream, mut nodes: Vec<sys::CUgraphNode>) -> Result<()> {
    // A step that launched nothing ends in its predecessors' nodes, so these can repeat.
    nodes.sort_unstable();
    nodes.dedup();
    let set = sys::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
    // SAFETY: the caller's promise.
    unsafe {
        cuda!(cuStreamUpdateCaptureDependencies(stream, nodes.as_mut_ptr(), nodes.len(), set))
    }
}

impl RawGraph {
    /// Ends a capture.
    ///
    /// # Safety
    /// `stream` is live, and [`begin`] started its capture.
    pub unsafe fn end(stream: sys::CUstream) -> Result<Self> {
        let mut graph = ptr::null_mut();
        // SAFETY: the caller's promise.
        unsafe { cuda!(cuStreamEndCapture(stream, &mut graph)) }.map(|()| Self(graph))
    }

    /// The number of nodes.
    pub fn len(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the graph is live, and with no array only the count is written.
        unsafe { cuda!(cuGraphGetNodes(self.0, ptr::null_mut(), &mut count)) }.map(|()| count)
    }

    /// Adds a copy of this graph to a capture, as its next work.
    ///
    /// # Safety
    /// `stream` is live, and is being captured.
    pub unsafe fn append_to(&self, stream: sys::CUstream) -> Result<()> {
        let mut node = ptr::null_mut();
        // SAFETY: the caller's promise; the nodes are those of the capture's own graph.
        unsafe {
            let (graph, after) = position(stream)?;
            cuda!(cuGraphAddChildGraphNode(&mut node, graph, after.as_ptr(), after.len(), self.0))?;
            follow(stream, vec![node])
        }
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        report(unsafe { cuda!(cuGraphDestroy(self.0)) });
    }
}
