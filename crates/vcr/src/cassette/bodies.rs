//! Storage for response bodies. Large ones are deduplicated by hash, and go to a temporary file
//! once the memory budget is spent.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::Arc,
};

use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};

use super::Response;

/// The length from which a response is stored and written once, however many requests it answers.
const SHARED_FROM: usize = 256;
const MEMORY_BUDGET: usize = 32 << 20;

pub(super) type Digest = u128;

/// A handle to a response's text. Two are equal if the texts are.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Body {
    Small(Arc<str>),
    Shared(Digest),
}

#[derive(Debug)]
enum Place {
    /// A response in memory. It is kept parsed, since a large one is costly to scan again.
    Memory(Response),
    Disk {
        offset: u64,
        length: usize,
    },
}

#[derive(Debug, Default)]
pub(super) struct Bodies {
    places: HashMap<Digest, Place>,
    in_memory: usize,
    spool: Option<Mutex<File>>,
}

impl Body {
    pub(super) fn of(text: &str) -> Self {
        if text.len() < SHARED_FROM {
            return Self::Small(text.into());
        }
        Self::Shared(
            Sha256::digest(text)[..16]
                .iter()
                .fold(0, |digest, &byte| digest << 8 | Digest::from(byte)),
        )
    }
}

impl Bodies {
    /// Stores a response, whose JSON is `text`.
    pub(super) fn put(&mut self, response: &Response, text: &str) -> io::Result<Body> {
        let body = Body::of(text);
        if let Body::Shared(digest) = body
            && !self.places.contains_key(&digest)
        {
            let place = self.place(response, text)?;
            self.places.insert(digest, place);
        }
        Ok(body)
    }

    fn place(&mut self, response: &Response, text: &str) -> io::Result<Place> {
        if self.in_memory + text.len() <= MEMORY_BUDGET {
            self.in_memory += text.len();
            return Ok(Place::Memory(response.clone()));
        }
        let spool = match &mut self.spool {
            Some(spool) => spool.get_mut(),
            none => none.insert(Mutex::new(tempfile::tempfile()?)).get_mut(),
        };
        let offset = spool.seek(SeekFrom::End(0))?;
        spool.write_all(text.as_bytes())?;
        Ok(Place::Disk {
            offset,
            length: text.len(),
        })
    }

    pub(super) fn get(&self, body: &Body) -> io::Result<Response> {
        let digest = match body {
            Body::Small(text) => return Ok(Response::parse(text)?),
            Body::Shared(digest) => digest,
        };
        match (self.places.get(digest), &self.spool) {
            (Some(Place::Memory(response)), _) => Ok(response.clone()),
            (Some(&Place::Disk { offset, length }), Some(spool)) => {
                let mut spool = spool.lock();
                let mut text = String::with_capacity(length);
                spool.seek(SeekFrom::Start(offset))?;
                Read::take(&mut *spool, length as u64).read_to_string(&mut text)?;
                Ok(Response::parse(&text)?)
            }
            _ => Err(io::Error::other("the response belongs to another cassette")),
        }
    }
}
