//! What a descriptor leaves behind, and what cuDNN says about itself.

use std::sync::{Arc, Mutex};

use cudnnxx::descriptor::*;
use cudnnxx::params::Reduction;
use cudnnxx::*;
use googletest::prelude::{contains_substring, expect_that, expect_true, ge, gtest, le};
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::support::*;

fn expect_no_leak(times: usize, create: &dyn Fn() -> Result<()>) -> Result<()> {
    (0..100).try_for_each(|_| create())?;
    let before = heap_in_use();
    (0..times).try_for_each(|_| create())?;
    expect_that!(heap_in_use(), le(before + times));
    Ok(())
}

#[gtest]
fn a_hundred_thousand_of_each_descriptor_leak_nothing() -> Result<()> {
    alone(|| {
        let layout = Layout::nhwc([2, 8, 3, 3])?;
        let creators: [&dyn Fn() -> Result<()>; 10] = [
            &|| TensorDescriptor::<f16>::new(&layout).map(drop),
            &|| FilterDescriptor::<f16>::new(&layout).map(drop),
            &|| ConvolutionDescriptor::<f16>::new(&Convolution::new()).map(drop),
            &|| ActivationDescriptor::new(Activation::SILU).map(drop),
            &|| PoolingDescriptor::new(&Pooling::max([2, 2])).map(drop),
            &|| OpTensorDescriptor::<f32>::new(TensorOp::Mul).map(drop),
            &|| ReduceDescriptor::<f32>::new(Reduction::Sum).map(drop),
            &|| LrnDescriptor::new(5, 1e-4, 0.75, 2.0).map(drop),
            &|| SpatialTransformerDescriptor::<f32>::new([2, 8, 3, 3]).map(drop),
            &|| CtcLossDescriptor::<f32>::new(true).map(drop),
        ];
        creators.into_iter().try_for_each(|create| expect_no_leak(100_000, create))
    })
}

#[gtest]
#[ignore = "needs a GPU"]
fn the_descriptors_that_need_a_handle_leak_nothing() -> Result<()> {
    alone(|| {
        let dnn = gpu();
        let lstm = rnn::Rnn::new(rnn::Cell::Lstm, 4, 4);
        expect_no_leak(100_000, &|| DropoutDescriptor::new(&dnn, 0.0, 1).map(drop))?;
        expect_no_leak(100_000, &|| rnn::RnnDescriptor::<f32>::new(&dnn, &lstm).map(drop))?;
        (0..100).try_for_each(|seed| DropoutDescriptor::new(&dnn, 0.5, seed).map(drop))?;
        dnn.synchronize()?;
        expect_that!(dnn.device().memory_usage()?.allocated, le(0));
        Ok(())
    })
}

#[derive(Clone, Default)]
struct Transcript(Arc<Mutex<String>>);

impl Subscriber for Transcript {
    fn event(&self, event: &Event<'_>) {
        let (mut text, metadata) = (self.0.lock().unwrap(), event.metadata());
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            *text += &format!("{} {}: {value:?}\n", metadata.level(), metadata.target())
        });
    }
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[gtest]
fn the_log_reaches_tracing() -> Result<()> {
    alone(|| {
        let transcript = Transcript::default();
        log::forward_to_tracing(Level::INFO)?;
        tracing::subscriber::with_default(transcript.clone(), || {
            ActivationDescriptor::new(Activation::Tanh)
        })?;
        let text = transcript.0.lock().unwrap().clone();
        expect_that!(text, contains_substring("INFO cudnn:"));
        expect_that!(text, contains_substring("CUDNN_ACTIVATION_TANH"));
        Ok(())
    })
}

#[gtest]
fn the_versions_are_those_of_a_real_library() -> Result<()> {
    expect_true!(Version::loaded()?.major == 9 && [12, 13].contains(&Version::built_for_cuda()?.0));
    expect_that!(Version::newest_compute_capability()?, ge((9, 0)));
    Ok(())
}
