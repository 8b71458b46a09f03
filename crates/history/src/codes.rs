//! Code by its hash, in memory, so that a run fetches and unpacks each contract once.

use alloy_primitives::{B256, Bytes, map::B256Map};
use parking_lot::Mutex;

/// Each of the two generations holds this much. The code of a busy mainnet block is about 3 MB.
const MAX_BYTES: usize = 16 << 20;

/// Code that was not used for a whole generation is dropped.
#[derive(Debug, Default)]
pub(crate) struct Codes(Mutex<Generations>);

#[derive(Debug, Default)]
struct Generations {
    young: B256Map<Bytes>,
    young_bytes: usize,
    old: B256Map<Bytes>,
}

impl Generations {
    fn insert(&mut self, hash: B256, code: Bytes) {
        if self.young_bytes > MAX_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += code.len();
        self.young.insert(hash, code);
    }
}

impl Codes {
    pub(crate) fn get(&self, hash: &B256) -> Option<Bytes> {
        let mut codes = self.0.lock();
        codes.young.get(hash).cloned().or_else(|| {
            let code = codes.old.remove(hash)?;
            codes.insert(*hash, code.clone());
            Some(code)
        })
    }

    pub(crate) fn insert(&self, hash: B256, code: Bytes) {
        self.0.lock().insert(hash, code);
    }
}
