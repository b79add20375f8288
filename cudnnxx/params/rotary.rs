//! The parameters of rotary embedding.

/// Which of a head's elements are turned together, by rotary embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "rope")]
pub enum Rotary {
    /// Of `n` pairs, pair `i` is elements `i` and `i + n`, as in Llama's checkpoints for `transformers`.
    Halves,
    /// Pair `i` is elements `2i` and `2i + 1`, as in GPT-J.
    Interleaved,
}
