//! cuDNN's plans and generated code on disk, a file each. docs/tuning.md describes the format.
//!
//! No failure here fails a computation: it is logged, and the entry is built anew.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::Result;
use crate::native::nvrtc;

const DIRECTORY: &str = "v1";
const MAX_BYTES: usize = 64 << 20;

pub(super) type Key = [u8; 32];

/// The place of one file in a store.
pub(super) struct Entry {
    directory: PathBuf,
    key: Key,
    /// The file's extension, which its first line has too.
    kind: &'static str,
}

impl Entry {
    pub fn of_plan(store: &Path, key: Key) -> Self {
        Self { directory: store.join(DIRECTORY), key, kind: "plan" }
    }

    /// For what the loaded NVRTC makes of `source`.
    pub fn of_code(store: &Path, source: &str, architecture: usize) -> Result<Self> {
        let (major, minor) = nvrtc::version()?;
        let key = Sha256::digest(format!("nvrtc={major}.{minor} sm={architecture}\n{source}"));
        Ok(Self { kind: "code", ..Self::of_plan(store, key.into()) })
    }

    /// What `restore` makes of the file's body, if the file is there and sound.
    pub fn load<T>(&self, restore: impl FnOnce(&[u8]) -> Result<T>) -> Option<T> {
        match self.read().and_then(|body| restore(&body).map_err(io::Error::other)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            result => result.inspect_err(|error| self.warn("read", error)).ok(),
        }
    }

    pub fn save(&self, body: impl FnOnce() -> Result<Vec<u8>>) {
        if let Err(error) = body().map_err(io::Error::other).and_then(|body| self.write(&body)) {
            self.warn("write", &error);
        }
    }

    pub fn file_name(&self) -> String {
        self.key.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "." + self.kind
    }

    fn first_line(&self) -> String {
        format!("cudnnxx {} 1\n", self.kind)
    }

    fn warn(&self, action: &str, error: &io::Error) {
        tracing::warn!(path = %self.path().display(), %error, "could not {action} a file of the plan store");
    }

    fn path(&self) -> PathBuf {
        self.directory.join(self.file_name())
    }

    fn checksum(&self, body: &[u8]) -> Key {
        Sha256::new().chain_update(self.key).chain_update(body).finalize().into()
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        expect_private(&self.directory)?;
        let metadata = fs::metadata(self.path())?;
        if !metadata.is_file() || metadata.len() > MAX_BYTES as u64 {
            return Err(io::Error::other("it is not a file of at most 64 MiB"));
        }
        let mut bytes = Vec::new();
        File::open(self.path())?.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
        let parts =
            bytes.strip_prefix(self.first_line().as_bytes()).and_then(<[u8]>::split_first_chunk);
        let (_, body) = parts
            .filter(|(checksum, body)| **checksum == self.checksum(body))
            .ok_or_else(|| io::Error::other("it is damaged, or not this plan"))?;
        Ok(body.to_vec())
    }

    /// A reader sees the old file or the whole new one.
    fn write(&self, body: &[u8]) -> io::Result<()> {
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700)
            .recursive(true)
            .create(&self.directory)?;
        expect_private(&self.directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&[self.first_line().as_bytes(), &self.checksum(body), body].concat())?;
        file.persist(self.path())?;
        Ok(())
    }
}

/// A plan is GPU code, so whoever can write one can run it.
#[cfg(unix)]
fn expect_private(directory: &Path) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    let metadata = fs::metadata(directory)?;
    let is_private =
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0;
    is_private
        .then_some(())
        .ok_or_else(|| io::Error::other("another user could write to its directory"))
}

#[cfg(not(unix))]
fn expect_private(_: &Path) -> io::Result<()> {
    Err(io::Error::other("it is used only on Unix, where its privacy can be checked"))
}

#[cfg(all(test, unix))]
mod tests {
    use googletest::prelude::*;

    use super::*;

    const BODY: &[u8] = b"a line\nand more";

    fn stored() -> (tempfile::TempDir, Entry) {
        let root = tempfile::tempdir().unwrap();
        let entry = Entry::of_plan(&root.path().join("store"), [7; 32]);
        entry.write(BODY).unwrap();
        (root, entry)
    }

    #[gtest]
    fn the_format_is_as_documented() {
        let (root, entry) = stored();
        let checksum = Sha256::digest([&[7; 32][..], BODY].concat());
        expect_eq!(
            fs::read(root.path().join(format!("store/v1/{}.plan", "07".repeat(32)))).unwrap(),
            [&b"cudnnxx plan 1\n"[..], &checksum, BODY].concat()
        );
        expect_eq!(entry.read().unwrap(), BODY);
    }

    #[gtest]
    fn every_truncated_damaged_foreign_or_huge_file_is_refused() {
        let (_root, entry) = stored();
        let whole = fs::read(entry.path()).unwrap();
        let foreign = Entry { directory: entry.directory.clone(), key: [8; 32], kind: "plan" };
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
        let (_root, entry) = stored();
        std::thread::scope(|scope| {
            for byte in 0..4 {
                let entry = &entry;
                scope.spawn(move || (0..30).for_each(|_| entry.write(&[byte; 20_000]).unwrap()));
            }
            expect_true!((0..200).all(|_| entry.read().is_ok()));
        });
        expect_eq!(fs::read_dir(&entry.directory).unwrap().count(), 1);
    }

    #[gtest]
    fn only_the_owner_can_write() {
        use std::os::unix::fs::PermissionsExt;
        let (_root, entry) = stored();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        expect_eq!((mode(&entry.directory), mode(&entry.path())), (0o700, 0o600));
        fs::set_permissions(&entry.directory, fs::Permissions::from_mode(0o777)).unwrap();
        expect_true!(entry.read().is_err() && entry.write(b"").is_err());
    }
}
