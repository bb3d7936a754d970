//! Reads and writes the manifest.
//!
//! A small one is written whole each time. A large one names a file of *amendments*, each of which has only the relations
//! that changed. It is written whole again once those outweigh it, so a change costs about twice its own size.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::relations::Relations;
use super::{Contents, FileId, Folder, Log, RelationId, format1};
use crate::common::error::{Error, Result};
use crate::state::Frame;
use crate::state::files::{damaged, sync_folder};

const FORMAT_VERSION: u32 = 2;
const MAGIC: &str = "plait data";
const SMALL_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
struct Amendment {
    last_relation: RelationId,
    last_commit: u64,
    logs: Vec<FileId>,
    changed: Relations,
    removed: Vec<RelationId>,
}

#[derive(Default)]
pub struct ManifestFile {
    /// There is none unless it is known to be the one that the manifest on disk names.
    amendments: Option<Log>,
    /// Of the manifest, when it was last written whole.
    bytes: usize,
}

fn checksum(json: &[u8]) -> String {
    format!("{:016x}", XxHash64::oneshot(0, json))
}

fn text_of(contents: &Contents) -> Result<String> {
    let json = serde_json::to_string_pretty(contents).map_err(|error| Error::internal(error.to_string()))? + "\n";
    Ok(format!("{MAGIC} {FORMAT_VERSION} {}\n{json}", checksum(json.as_bytes())))
}

fn parse(folder: &Folder, text: &[u8]) -> Result<Contents> {
    let path = folder.manifest_path();
    let (first_line, json) = text.split_at(memchr::memchr(b'\n', text).map_or(0, |end| end + 1));
    let first_line = String::from_utf8_lossy(first_line);
    let mut words = first_line.strip_prefix(MAGIC).unwrap_or_default().split_whitespace();
    let version = match words.next().and_then(|version| version.parse::<u32>().ok()) {
        Some(version @ 1..=FORMAT_VERSION) => version,
        Some(newer) if newer > FORMAT_VERSION => {
            let message =
                format!("{} has format version {newer}, and this plait reads up to {FORMAT_VERSION}", path.display());
            return Err(Error::new(message).help("use the newer plait that wrote it"));
        }
        _ => return Err(damaged(&path, "its first line is not a manifest's")),
    };
    if words.next() != Some(&checksum(json)) {
        return Err(damaged(&path, "it fails its checksum"));
    }
    let contents = if version == FORMAT_VERSION { serde_json::from_slice(json) } else { format1::read_manifest(json) };
    contents.map_err(|error| damaged(&path, error))
}

impl ManifestFile {
    /// Starts the folder if it is empty, and removes the files that a crash left behind. It needs a deep stack.
    pub fn open(folder: &Folder) -> Result<(Self, Contents)> {
        let mut file = Self::default();
        let Some(text) = folder.read_manifest()? else {
            let mut contents = Contents::default();
            file.write(folder, &Contents::default(), &mut contents, &[])?;
            folder.path().parent().map_or(Ok(()), sync_folder)?;
            return Ok((file, contents));
        };
        let mut contents = parse(folder, &text)?;
        file.bytes = text.len();
        if let Some(id) = contents.amendments {
            file.amendments = Some(Log::open(folder.amendments_file(id), |record| {
                for note in record {
                    let Amendment { last_relation, last_commit, logs, changed, removed } = note.read_note()?;
                    contents.last_relation = last_relation;
                    contents.last_commit = last_commit;
                    contents.logs = logs;
                    contents.relations.apply(changed, &removed);
                }
                Ok(())
            })?);
        }
        folder.keep_only(&contents.files())?;
        Ok((file, contents))
    }

    /// Has `next`, which is a changed copy of `present`, take its place. After an error either may count, unless
    /// `new_files`, which only `next` lists, have been removed.
    pub fn write(
        &mut self,
        folder: &Folder,
        present: &Contents,
        next: &mut Contents,
        new_files: &[FileId],
    ) -> Result<()> {
        let has_room = |log: &Log| log.length() < self.bytes as u64;
        if !self.amendments.as_ref().is_some_and(has_room) {
            match Self::prepare_whole(folder, next) {
                Ok(prepared) => {
                    self.amendments = None;
                    folder.install_manifest()?;
                    *self = prepared;
                    return Ok(());
                }
                // A disk that is nearly full may still take an amendment.
                Err(_) if self.amendments.is_some() => next.amendments = present.amendments,
                Err(error) => {
                    folder.remove(new_files.iter().copied());
                    return Err(error);
                }
            }
        }
        let mut log = self.amendments.take().ok_or_else(|| Error::internal("the manifest cannot be amended"))?;
        let (changed, removed) = next.relations.since(&present.relations);
        let Contents { last_relation, last_commit, ref logs, .. } = *next;
        let note = Frame::note(&Amendment { last_relation, last_commit, logs: logs.clone(), changed, removed });
        let appended = note.and_then(|note| sync_folder(folder.path()).and_then(|()| log.append(vec![note])));
        match &appended {
            Ok(()) => log.sync()?,
            Err(_) => folder.remove(new_files.iter().copied()),
        }
        self.amendments = Some(log);
        appended
    }

    fn prepare_whole(folder: &Folder, next: &mut Contents) -> Result<Self> {
        next.amendments = None;
        let text = text_of(next)?;
        if text.len() <= SMALL_BYTES {
            return folder.prepare_manifest(&text).map(|()| Self::default());
        }
        let id = *next.amendments.insert(folder.new_file());
        let prepare = || {
            let amendments = Some(Log::create(folder.amendments_file(id))?);
            folder.prepare_manifest(&text_of(next)?)?;
            Ok(Self { amendments, bytes: text.len() })
        };
        prepare().inspect_err(|_| folder.remove([id]))
    }
}
