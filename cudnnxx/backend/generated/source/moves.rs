//! Writes the loads and stores of slots.

use super::{Writer, emit};
use crate::backend::generated::form::Form;
use crate::graph::Id;

impl Writer<'_> {
    /// Whether a tile reads this access along its other side.
    pub(super) fn is_across(&self, access: usize) -> bool {
        matches!(self.shape.slot.form, Form::Tiles(across) if self.domain.axes[across].strides[access] == 1)
            && self.domain.innermost().strides[access] > 1
            && self.domain.accesses[access].streamed
    }

    /// Whether the first pass leaves slots of this input in shared memory, for the later ones.
    fn is_stashed(&self, id: Id) -> bool {
        self.shape.slot.form == Form::Rows && !self.shape.resident && self.stages.reads_again(id)
    }

    /// Points to the thread's first slot in each stash. Its next ones are a block's worth apart.
    pub(super) fn declare_stashes(&mut self) {
        let shape = self.shape;
        for (_, access) in self.domain.streamed_inputs() {
            let (id, element) = (access.value, access.spec.data_type);
            if self.is_stashed(id) {
                let start = self.size(self.stash_bytes);
                emit!(
                    self,
                    "auto* stash{id} = (Vector<{element}, V>*)((char*)stash + {start}) + lane;"
                );
                self.stash_bytes += shape.stashed * shape.round_elements() * element.size();
            }
        }
    }

    /// Starts loading the large inputs that are `wanted`, at the thread's `places`.
    pub(super) fn fetch(&mut self, stage: usize, wanted: &dyn Fn(Id) -> bool) {
        let mut stashing = Vec::new();
        for (index, access) in
            self.domain.streamed_inputs().filter(|(_, access)| wanted(access.value))
        {
            let (id, element) = (access.value, access.spec.data_type);
            if self.is_across(index) {
                self.fetch_across(index);
                continue;
            }
            emit!(self, "Vector<{element}, V> in{id}[R];");
            if self.is_stashed(id) {
                let fits = format!("if (round < {})", self.size(self.shape.stashed));
                let slot = format!("stash{id}[(round * R + r) * lanes]");
                match stage {
                    0 => stashing.push(format!("{fits} {{ EACH(r, R) {slot} = in{id}[r]; }}")),
                    _ => emit!(self, "{fits} {{ EACH(r, R) in{id}[r] = {slot}; }} else"),
                }
            }
            let load = self.load(index, &format!("places[r].at[{index}]"), "places[r].span", "V");
            emit!(self, "{{ EACH(r, R) in{id}[r] = {load}; }}");
        }
        stashing.iter().for_each(|statement| emit!(self, "{statement}"));
    }

    fn fetch_across(&mut self, index: usize) {
        let access = &self.domain.accesses[index];
        let id = access.value;
        let stride = self.size(self.domain.innermost().strides[index]);
        emit!(self, "Vector<{}, R> in{id}[V];", access.spec.data_type);
        let start = format!("p{id} + places[0].at[{index}]");
        if self.shape.slot.spread > 1 {
            emit!(
                self,
                "load_turned(in{id}, {start}, {stride}, places[0].rows, places[0].columns, shared);"
            );
        } else {
            let span = "Span{0, places[0].span.has(l) ? places[0].rows : 0}";
            emit!(self, "EACH(l, V) in{id}[l] = load<R, FIT>({start} + l * {stride}, {span});");
        }
    }

    /// The expression of how far apart an access's lanes are, unless they are neighbours.
    fn gap(&mut self, access: usize) -> Option<String> {
        match (self.domain.innermost().strides[access], self.shape.slot.spread) {
            (1, 1) => None,
            (1, spread) => Some(spread.to_string()),
            (stride, spread) => Some(self.size(stride * spread)),
        }
    }

    /// What is known of an access's vectors.
    fn fit(&self, access: usize) -> &'static str {
        let is_lined_up = self.shape.slot.shifted
            && access == self.domain.anchor
            && self.domain.accesses[access].steered.is_empty();
        if is_lined_up { "ALIGNED" } else { "FIT" }
    }

    /// The expression that loads `width` lanes of an access from `offset` on.
    pub(super) fn load(&mut self, access: usize, offset: &str, span: &str, width: &str) -> String {
        let start = format!("p{} + {offset}", self.domain.accesses[access].value);
        if self.domain.innermost().strides[access] == 0 {
            return format!("load_repeated<{width}>({start}, {span})");
        }
        match self.gap(access) {
            None => format!("load<{width}, {}>({start}, {span})", self.fit(access)),
            Some(gap) => format!("load_apart<{width}>({start}, {span}, {gap})"),
        }
    }

    /// The statement that stores an access's value at `place`.
    pub(super) fn store(&mut self, access: usize, place: &str, width: &str) -> String {
        let id = self.domain.accesses[access].value;
        let arguments = format!("p{id} + {place}.at[{access}], {place}.span, v{id}");
        match self.gap(access) {
            None => format!("store<{width}, {}>({arguments})", self.fit(access)),
            Some(gap) => format!("store_apart<{width}>({arguments}, {gap})"),
        }
    }
}
