//! Continuous batching: a waiting prompt takes the place, and the pages, of one that has ended.

use anyhow::Result;

use crate::network::PAGE;
use crate::step::{Piece, Step};

/// A token that a prompt has gained.
pub struct Event<'a> {
    pub prompt: usize,
    pub token: u32,
    pub is_last: bool,
    /// The step that chose it, and its row of that step's logits.
    pub source: (&'a Step, usize),
}

struct Sequence {
    prompt: usize,
    pages: Vec<usize>,
    /// How many tokens the cache has, and the one that follows them.
    cached: usize,
    latest: [u32; 1],
    /// How many more it may gain.
    left: usize,
}

/// Gives each of `prompts` up to `limit` more tokens. `prefill` takes one sequence, and `decode` one token of each.
pub fn generate(
    [prefill, decode]: [&mut Step; 2],
    prompts: &[Vec<u32>],
    limit: usize,
    ends: &[u32],
    mut emit: impl FnMut(Event<'_>) -> Result<()>,
) -> Result<()> {
    let mut free: Vec<_> = (0..decode.sizes.pages.pages).collect();
    let mut places: Vec<Option<Sequence>> = (0..decode.sizes.pages.batch).map(|_| None).collect();
    let mut waiting = prompts.iter().enumerate();
    // Gives the sequence back, unless that was its last token.
    let mut gain =
        |mut sequence: Sequence, token, source: (&Step, usize), free: &mut Vec<usize>| {
            sequence.left -= 1;
            sequence.latest = [token];
            let is_last = sequence.left == 0 || ends.contains(&token);
            emit(Event { prompt: sequence.prompt, token, is_last, source })?;
            if is_last {
                free.append(&mut sequence.pages);
            }
            anyhow::Ok((!is_last).then_some(sequence))
        };
    loop {
        while let Some(place) = places.iter_mut().find(|place| place.is_none())
            && let Some((prompt, tokens)) = waiting.next()
        {
            let pages = free.split_off(free.len() - (tokens.len() + limit).div_ceil(PAGE));
            let mut next = 0;
            let chunk = prefill.sizes.tokens;
            for (number, tokens) in tokens.chunks(chunk).enumerate() {
                next = prefill.run(&[Piece { tokens, start: number * chunk, pages: &pages }])?[0];
            }
            let sequence =
                Sequence { prompt, pages, cached: tokens.len(), latest: [next], left: limit };
            *place = gain(sequence, next, (prefill, 0), &mut free)?;
        }
        if places.iter().all(Option::is_none) {
            return Ok(());
        }
        let pieces = places.iter().map(|place| {
            place.as_ref().map_or(Piece::default(), |it| Piece {
                tokens: &it.latest,
                start: it.cached,
                pages: &it.pages,
            })
        });
        let next = decode.run(&pieces.collect::<Vec<_>>())?;
        for (row, place) in places.iter_mut().enumerate() {
            if let Some(mut sequence) = place.take() {
                sequence.cached += 1;
                *place = gain(sequence, next[row], (decode, row), &mut free)?;
            }
        }
    }
}
