//! A registered `.proto` file, and the *message indexes* by which a message says which of its types it is.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{DynamicMessage, FileDescriptor, Kind, MessageDescriptor};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::imports::built_in;
use crate::common::error::{Error, Result};
use crate::common::text::shorten;
use crate::format::framing::take_indexes;

/// The registry has no name for the file itself.
const OWN_NAME: &str = "plait-registered-schema.proto";

pub struct Schema {
    file: FileDescriptor,
    /// Whether the types of its maps' entries are written out. If not, Confluent's serializers do not count them.
    lists_map_entries: bool,
}

/// Texts by their paths. Nothing is read from disk.
struct Files(HashMap<String, String>);

/// Some clients register a file's descriptor in base64, and some registries give that back.
fn descriptor_in(text: &str) -> Option<File> {
    File::decode_file_descriptor_proto(&BASE64_STANDARD.decode(text).ok()?[..]).ok()
}

impl FileResolver for Files {
    fn open_file(&self, path: &str) -> Result<File, protox::Error> {
        GoogleFileResolver::new().open_file(path).or_else(|missing| {
            let text = self.0.get(path).cloned().or_else(|| built_in(path)).ok_or(missing)?;
            let Some(file) = descriptor_in(&text) else { return File::from_source(path, &text) };
            let mut descriptor = file.file_descriptor_proto().clone();
            descriptor.name = Some(path.to_owned());
            Ok(descriptor.into())
        })
    }
}

fn bad_schema(reason: impl std::fmt::Display) -> Error {
    Error::new(format!("bad Protobuf schema: {}", shorten(&reason.to_string(), 200)))
}

fn is_sound_entry(entry: &MessageDescriptor) -> bool {
    let is_key = |kind| !matches!(kind, Kind::Float | Kind::Double | Kind::Bytes | Kind::Message(_) | Kind::Enum(_));
    let field = |number| entry.get_field(number).filter(|field| !field.is_list() && !field.is_map());
    field(1).is_some_and(|key| is_key(key.kind())) && field(2).is_some()
}

impl Schema {
    /// `references` are the files that it imports, directly or not, each with its path.
    pub fn parse(text: &str, references: &[(String, String)]) -> Result<Self> {
        let files = references.iter().cloned().chain([(OWN_NAME.to_owned(), text.to_owned())]);
        let mut compiler = Compiler::with_file_resolver(Files(files.collect()));
        let pool = compiler.open_file(OWN_NAME).map_err(bad_schema)?.descriptor_pool();
        if let Some(entry) = pool.all_messages().find(|message| message.is_map_entry() && !is_sound_entry(message)) {
            return Err(bad_schema(format!("{} is no entry of a map", entry.full_name())));
        }
        let file = pool.get_file_by_name(OWN_NAME).ok_or_else(|| Error::internal("a schema has no file"))?;
        // A file that only passes another on stands for that.
        let passed_on = file.public_dependencies().next().filter(|_| file.messages().len() == 0);
        let own_text = passed_on.as_ref().and_then(|file| references.iter().find(|(path, _)| path == file.name()));
        let text = own_text.map_or(text, |(_, text)| text);
        let lists_map_entries = text.contains("option map_entry") || descriptor_in(text).is_some();
        Ok(Self { file: passed_on.unwrap_or(file), lists_map_entries })
    }

    pub fn first_message(&self) -> Option<MessageDescriptor> {
        self.file.messages().next()
    }

    pub fn message_named(&self, full_name: &str) -> Option<MessageDescriptor> {
        self.file.parent_pool().get_message_by_name(full_name)
    }

    /// The type that the indexes at the start of `body` name. They are taken off.
    pub fn take_type(&self, body: &mut &[u8]) -> Result<MessageDescriptor> {
        let indexes =
            take_indexes(body).ok_or_else(|| Error::new("bad Protobuf: its message indexes are malformed"))?;
        let mut found = self.file.messages().nth(indexes[0]);
        for &index in &indexes[1..] {
            let is_counted = |child: &MessageDescriptor| self.lists_map_entries || !child.is_map_entry();
            found = found.and_then(|parent| parent.child_messages().filter(is_counted).nth(index));
        }
        found.ok_or_else(|| Error::new(format!("bad Protobuf: its schema has no message at the indexes {indexes:?}")))
    }

    /// `body` is what follows the schema's id.
    pub fn decode(&self, mut body: &[u8]) -> Result<DynamicMessage> {
        DynamicMessage::decode(self.take_type(&mut body)?, body).map_err(|error| {
            let reason = error.to_string();
            let reason = reason.trim_start_matches("failed to decode Protobuf message: ");
            Error::new(format!("bad Protobuf: {}", shorten(reason, 200)))
        })
    }
}
