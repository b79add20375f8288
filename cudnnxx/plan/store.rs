//! Plans on disk, a file each. docs/tuning.md describes the format.
//!
//! No failure here fails a computation: it is logged, and the plan is built anew.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cudnn_sys::cuda::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use sha2::{Digest, Sha256};

use super::compiled::Built;
use super::expand::Expanded;
use super::lower::lower;
use super::{Engine, Options};
use crate::{Handle, Result, Version};

const DIRECTORY: &str = "v1";
const MAGIC: &[u8] = b"cudnnxx plan 1\n";
const MAX_BYTES: usize = 64 << 20;

type Key = [u8; 32];

/// The place of one plan in a store.
pub(super) struct Entry {
    directory: PathBuf,
    key: Key,
}

impl Entry {
    /// None without a store, or for a graph that cannot be lowered.
    pub fn of(handle: &Handle, expanded: &Expanded<'_>, options: &Options) -> Option<Self> {
        Some(Self {
            directory: options.store.as_ref()?.join(DIRECTORY),
            key: setting(handle).and_then(|setting| key(expanded, &setting, options)).ok()?,
        })
    }

    pub fn load(&self, handle: &Handle) -> Option<Built> {
        let built = self.read().and_then(|(engine, plan)| {
            Built::restore(handle, &engine, &plan).map_err(io::Error::other)
        });
        built
            .inspect_err(|error| {
                if error.kind() != io::ErrorKind::NotFound {
                    self.warn("read", error)
                }
            })
            .ok()
    }

    pub fn save(&self, built: &Built) {
        if let Err(error) = built
            .serialize()
            .map_err(io::Error::other)
            .and_then(|plan| self.write(&built.engine, &plan))
        {
            self.warn("write", &error);
        }
    }

    fn warn(&self, action: &str, error: &io::Error) {
        tracing::warn!(path = %self.path().display(), %error, "could not {action} a stored plan");
    }

    fn path(&self) -> PathBuf {
        self.directory.join(file_name(&self.key))
    }

    fn checksum(&self, body: &[u8]) -> Key {
        Sha256::new().chain_update(self.key).chain_update(body).finalize().into()
    }

    fn read(&self) -> io::Result<(Engine, Vec<u8>)> {
        expect_private(&self.directory)?;
        let metadata = fs::metadata(self.path())?;
        if !metadata.is_file() || metadata.len() > MAX_BYTES as u64 {
            return Err(io::Error::other("it is not a file of at most 64 MiB"));
        }
        let mut bytes = Vec::new();
        File::open(self.path())?.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
        let parts = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let (_, body) = parts
            .filter(|(checksum, body)| **checksum == self.checksum(body))
            .ok_or_else(|| io::Error::other("it is damaged, or not this plan"))?;
        let mut lines = body.splitn(2, |&byte| byte == b'\n');
        let engine = Engine::from_json(lines.next().unwrap_or_default())?;
        Ok((engine, lines.next().unwrap_or_default().to_vec()))
    }

    /// A reader sees the old file or the whole new one.
    fn write(&self, engine: &Engine, plan: &[u8]) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.directory)?;
        expect_private(&self.directory)?;
        let body = [&engine.to_json()?, &b"\n"[..], plan].concat();
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&[MAGIC, &self.checksum(&body), &body].concat())?;
        file.persist(self.path())?;
        Ok(())
    }
}

/// A plan is GPU code, so whoever can write one can run it.
fn expect_private(directory: &Path) -> io::Result<()> {
    let _metadata = fs::metadata(directory)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        if _metadata.uid() != rustix::process::geteuid().as_raw() || _metadata.mode() & 0o022 != 0 {
            return Err(io::Error::other("another user could write to its directory"));
        }
    }
    Ok(())
}

pub(super) fn file_name(key: &Key) -> String {
    key.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + ".plan"
}

/// The part of a key that names the cuDNN and the GPU.
fn setting(handle: &Handle) -> Result<String> {
    let device = handle.device();
    let (major, minor) = device.compute_capability()?;
    Ok(format!(
        "cudnn={} cuda={} gpu={} sm={major}.{minor}x{}",
        Version::loaded()?,
        cudnn_sys::cudnn()?.cuda_major(),
        device.name()?,
        device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
    ))
}

pub(super) fn key(expanded: &Expanded<'_>, setting: &str, options: &Options) -> Result<Key> {
    let digest = Sha256::new().chain_update(lower(expanded, options)?.digest());
    Ok(digest.chain_update(format!("{setting} {}", options.fingerprint())).finalize().into())
}

#[cfg(test)]
mod tests {
    use googletest::prelude::*;

    use super::*;
    use crate::plan::Note;

    fn stored() -> (tempfile::TempDir, Entry, Engine) {
        let root = tempfile::tempdir().unwrap();
        let entry = Entry { directory: root.path().join("store").join(DIRECTORY), key: [7; 32] };
        let engine = Engine {
            index: 3,
            knobs: vec![(2, 9)],
            notes: vec![Note::TensorCore],
            workspace_size: 64,
        };
        entry.write(&engine, b"{\"plan\":\n1}").unwrap();
        (root, entry, engine)
    }

    #[gtest]
    fn the_format_is_as_documented() {
        let (_root, entry, engine) = stored();
        let body = b"{\"index\":3,\"knobs\":[[2,9]],\"notes\":[\"TensorCore\"],\"workspace_size\":64}\n{\"plan\":\n1}";
        let checksum = Sha256::digest([&[7; 32][..], body].concat());
        expect_eq!(
            fs::read(entry.path()).unwrap(),
            [&b"cudnnxx plan 1\n"[..], &checksum, body].concat()
        );
        expect_eq!(entry.read().unwrap(), (engine, b"{\"plan\":\n1}".to_vec()));
    }

    #[gtest]
    fn every_truncated_damaged_foreign_or_huge_file_is_refused() {
        let (_root, entry, _) = stored();
        let whole = fs::read(entry.path()).unwrap();
        let foreign = Entry { directory: entry.directory.clone(), key: [8; 32] };
        fs::write(foreign.path(), &whole).unwrap();
        expect_true!(foreign.read().is_err());
        for position in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[position] ^= 1 << (position % 8);
            for bytes in [&whole[..position], &damaged] {
                fs::write(entry.path(), bytes).unwrap();
                expect_true!(entry.read().is_err(), "{position}");
            }
        }
        File::create(entry.path()).unwrap().set_len(1 << 34).unwrap();
        expect_that!(entry.read().unwrap_err().to_string(), contains_substring("64 MiB"));
    }

    #[gtest]
    fn readers_see_whole_entries_while_others_write() {
        let (_root, entry, engine) = stored();
        std::thread::scope(|scope| {
            for byte in 0..4 {
                let (entry, engine) = (&entry, &engine);
                scope.spawn(move || {
                    (0..30).for_each(|_| entry.write(engine, &[byte; 20_000]).unwrap())
                });
            }
            expect_true!((0..200).all(|_| entry.read().is_ok()));
        });
        expect_eq!(fs::read_dir(&entry.directory).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[gtest]
    fn only_the_owner_can_write() {
        use std::os::unix::fs::PermissionsExt;
        let (_root, entry, engine) = stored();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        expect_eq!((mode(&entry.directory), mode(&entry.path())), (0o700, 0o600));
        fs::set_permissions(&entry.directory, fs::Permissions::from_mode(0o777)).unwrap();
        expect_true!(entry.read().is_err() && entry.write(&engine, b"").is_err());
    }
}
