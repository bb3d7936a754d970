//! What looking at a source found out. It is saved with the definition, since the source may be different later.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::catalog::{Connector, Format, Metadata, ReaderField, SourceOptions};

#[derive(Clone, Serialize, Deserialize)]
pub struct InferredSchema {
    #[serde(with = "crate::repr::serial::ipc_schema")]
    pub schema: SchemaRef,
    format: Option<Format>,
    header: Option<bool>,
    delimiter: Option<u8>,
    metadata: Vec<(String, Metadata)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inferred_key: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    reader_fields: Vec<ReaderField>,
    /// Whether values must fit their inferred types exactly. The first releases did not ask that, nor save this.
    #[serde(default)]
    is_exact: bool,
}

impl InferredSchema {
    /// Of a source that has been resolved, or of a relation that has none.
    pub fn of(schema: &SchemaRef, source: Option<&SourceOptions>) -> Self {
        let decoding = source.and_then(SourceOptions::decoding);
        let kafka = match source.map(|source| &source.connector) {
            Some(Connector::Kafka(kafka)) => Some(kafka),
            _ => None,
        };
        Self {
            schema: schema.clone(),
            format: decoding.map(|decoding| decoding.format),
            header: decoding.and_then(|decoding| decoding.header),
            delimiter: decoding.and_then(|decoding| decoding.delimiter),
            metadata: kafka.map(|kafka| kafka.metadata.clone()).unwrap_or_default(),
            inferred_key: kafka.map(|kafka| kafka.inferred_key.clone()).unwrap_or_default(),
            reader_fields: decoding.map(|decoding| decoding.reader_fields.clone()).unwrap_or_default(),
            is_exact: decoding.is_none_or(|decoding| !decoding.is_legacy),
        }
    }

    /// Does to a source's options what resolving it did.
    pub fn apply(&self, name: &str, options: &mut SourceOptions, is_inferred: bool) -> SchemaRef {
        if let Some(decoding) = options.decoding_mut() {
            (decoding.format, decoding.inferred) = (self.format.unwrap_or_default(), is_inferred);
            (decoding.header, decoding.delimiter) = (self.header, self.delimiter);
            decoding.reader_fields.clone_from(&self.reader_fields);
            decoding.is_legacy = !self.is_exact;
        }
        match &mut options.connector {
            Connector::File(file) => file.has_format = true,
            Connector::Kafka(kafka) => {
                kafka.metadata.clone_from(&self.metadata);
                kafka.inferred_key.clone_from(&self.inferred_key);
            }
            Connector::Tpcds(tpcds) => tpcds.default_to(name),
        }
        self.schema.clone()
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;
    use sqlparser::tokenizer::Span;

    use super::*;
    use crate::repr::types::schema_of;
    use crate::sql::Name;

    #[test]
    fn a_stream_that_was_saved_without_the_rule_of_exactness_stays_without_it() {
        let schema = schema_of([("x", DataType::Float64)]);
        let new = || SourceOptions::for_path(&Name { text: "a.csv".into(), span: Span::empty() }).unwrap();
        let restored = |saved: serde_json::Value| {
            let mut options = new();
            serde_json::from_value::<InferredSchema>(saved).unwrap().apply("s", &mut options, true);
            options
        };
        let save = |options: &SourceOptions| serde_json::to_value(InferredSchema::of(&schema, Some(options))).unwrap();
        let mut saved = save(&new());
        assert!(restored(saved.clone()).decoding().unwrap().is_exact());
        saved.as_object_mut().unwrap().remove("is_exact");
        assert!(!restored(save(&restored(saved))).decoding().unwrap().is_exact());
    }
}
