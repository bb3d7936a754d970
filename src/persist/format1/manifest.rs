//! Reads a manifest of format 1 as one of today's, in which the queries have no plans yet.

use arrow::datatypes::{Schema, SchemaRef};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::common::thread::catching_panics;
use crate::persist::Contents;
use crate::repr::serial::ipc_schema;
use crate::sql::{self, Definition, Kind, Statement};

pub(in crate::persist) fn read_manifest(json: &[u8]) -> serde_json::Result<Contents> {
    let mut manifest: Value = serde_json::from_slice(json)?;
    let relations = manifest.get_mut("relations").and_then(Value::as_object_mut);
    for saved in relations.into_iter().flat_map(|relations| relations.values_mut()) {
        convert(saved)?;
    }
    if let Some(relations) = manifest.get_mut("relations").and_then(Value::as_object_mut) {
        note_rows_read(relations);
    }
    Contents::deserialize(manifest)
}

/// It counted each view's changes. A reader knew a view's saved rows if both had the same count.
fn note_rows_read(relations: &mut Map<String, Value>) {
    let all = Value::Object(relations.clone());
    for checkpoint in relations.values_mut().filter_map(|saved| saved["checkpoint"].as_object_mut()) {
        checkpoint.remove("publications");
        let Some(Value::Object(counts)) = checkpoint.remove("publications_read") else { continue };
        let known_rows = |(id, count): (String, Value)| {
            let view = &all[&id]["checkpoint"];
            Some((id, view["state"].get(0).filter(|_| view["publications"] == count)?.clone()))
        };
        if checkpoint.get("is_finished") != Some(&json!(true)) {
            checkpoint
                .insert("rows_read".into(), counts.into_iter().filter_map(known_rows).collect::<Map<_, _>>().into());
        }
    }
}

fn convert(saved: &mut Value) -> serde_json::Result<()> {
    let sql = saved["definition"]["sql"].as_str().map(str::to_owned);
    let written = sql.as_deref().and_then(read_definition);
    let checkpoint = &mut saved["checkpoint"];
    let has_rows = checkpoint["state"][0]["shape"].as_str().is_some_and(|shape| shape.starts_with("rows ("));
    let is_query = !checkpoint["standing"].is_null();
    name_by_shape(checkpoint);
    let kind = match (is_query, has_rows) {
        (true, true) => Kind::MaterializedView,
        (true, false) => Kind::Sink,
        (false, true) => Kind::Table,
        (false, false) => written.as_ref().map_or(Kind::View, |written| written.kind),
    };
    if has_rows && !is_query {
        checkpoint["state"][0]["name"] = json!("rows");
    }

    let definition = &mut saved["definition"];
    definition["kind"] = json!(kind);
    definition["digest"] = json!(sql.as_deref().map(sql::digest));
    if let Some(written) = written.filter(|_| kind == Kind::Sink) {
        definition["sink_options"] = json!(written.options);
    }
    if !is_query {
        definition["answers"] = Value::Null;
    }
    let settings = definition["settings"].as_object_mut();
    settings.into_iter().flat_map(|settings| settings.values_mut()).for_each(round_duration);
    // It saved types that are too deep to be read back, and then could not open the folder.
    let schema = &mut definition["findings"]["schema"];
    if ipc_schema::deserialize(&*schema).is_err() {
        *schema = ipc_schema::serialize(&SchemaRef::new(Schema::empty()), serde_json::value::Serializer)?;
    }
    Ok(())
}

/// It wrote a time as a float of milliseconds, such as `0.06999999999999999ms`.
fn round_duration(setting: &mut Value) {
    let millis = setting.as_str().and_then(|text| text.strip_suffix("ms")?.parse::<f64>().ok());
    if let Some(millis) = millis.filter(|millis| millis.fract() != 0.0) {
        *setting = json!(format!("{}ns", (millis * 1e6).round().max(1.0)));
    }
}

/// What only a definition's SQL said.
struct Written {
    kind: Kind,
    options: Vec<(String, String)>,
}

fn read_definition(sql: &str) -> Option<Written> {
    let read = || {
        let Statement::Create { definition, .. } = sql::parse(sql)? else { return Ok(None) };
        let options = definition.options().iter().map(|(key, value)| (key.text.clone(), value.text.clone())).collect();
        let kind = if let Definition::Input(input) = &definition { input.kind } else { Kind::View };
        Ok(Some(Written { kind, options }))
    };
    catching_panics(read).ok()?
}

/// Until its query is migrated, each file's name is its shape.
fn name_by_shape(part: &mut Value) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(name_by_shape),
        Value::Object(fields) => {
            if let Some(shape) = fields.remove("shape") {
                fields.insert("name".into(), shape);
            }
            fields.values_mut().for_each(name_by_shape);
        }
        _ => {}
    }
}
