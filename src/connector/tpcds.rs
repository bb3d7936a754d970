//! Generates a TPC-DS table in process.
//!
//! A shuffled table is never held whole. The generator can start at any row, so short runs of rows
//! are taken in a scrambled order, and the rows of each piece are then shuffled among themselves.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tpcdsgen::config::{Session, SessionBuilder, Table};
use tpcdsgen_arrow as generators;

use super::SourceOffset;
use super::rejects::Reject;
use super::watermark::Partition;
use super::{Next, Piece, Request, Source};
use crate::catalog::TpcdsOptions;
use crate::common::error::{Error, Explained, Result};
use crate::format::JsonWriter;
use crate::format::columns::{field_names, find_fields, resolve_typed};
use crate::repr::change::take_rows;

const RUNS_IN_PIECE: u64 = 16;
const RUN_LEN: u64 = 120;
/// The generator counts sales in orders, of up to this many rows each.
const MAX_ROWS_IN_ORDER: usize = 16;

pub struct Generator {
    pub name: &'static str,
    table: Table,
    schema: fn() -> SchemaRef,
    /// Takes the first and last of the generator's rows, counted from one.
    read: fn(Session, u64, u64) -> Box<dyn RecordBatchReader>,
}

macro_rules! generators {
    ($($name:literal $table:ident $generator:ident),* $(,)?) => {
        [$(Generator {
            name: $name,
            table: Table::$table,
            schema: generators::$generator::schema_ref,
            read: |session, first, last| {
                let generator = generators::$generator::new(session).with_batch_size(4096);
                Box::new(generator.with_source_row_range(first, last))
            },
        }),*]
    };
}

pub static TABLES: [Generator; 24] = generators![
    "call_center" CallCenter CallCenterArrow,
    "catalog_page" CatalogPage CatalogPageArrow,
    "catalog_returns" CatalogReturns CatalogReturnsArrow,
    "catalog_sales" CatalogSales CatalogSalesArrow,
    "customer" Customer CustomerArrow,
    "customer_address" CustomerAddress CustomerAddressArrow,
    "customer_demographics" CustomerDemographics CustomerDemographicsArrow,
    "date_dim" DateDim DateDimArrow,
    "household_demographics" HouseholdDemographics HouseholdDemographicsArrow,
    "income_band" IncomeBand IncomeBandArrow,
    "inventory" Inventory InventoryArrow,
    "item" Item ItemArrow,
    "promotion" Promotion PromotionArrow,
    "reason" Reason ReasonArrow,
    "ship_mode" ShipMode ShipModeArrow,
    "store" Store StoreArrow,
    "store_returns" StoreReturns StoreReturnsArrow,
    "store_sales" StoreSales StoreSalesArrow,
    "time_dim" TimeDim TimeDimArrow,
    "warehouse" Warehouse WarehouseArrow,
    "web_page" WebPage WebPageArrow,
    "web_returns" WebReturns WebReturnsArrow,
    "web_sales" WebSales WebSalesArrow,
    "web_site" WebSite WebSiteArrow,
];

fn generator(name: &str) -> Result<&'static Generator> {
    TABLES.iter().find(|generator| generator.name == name).ok_or_else(|| {
        let error = Error::new(format!("TPC-DS has no table `{name}`"));
        error.help("name one with table = 'store_sales'").suggest(name, TABLES.iter().map(|generator| generator.name))
    })
}

pub(super) fn resolve(name: &str, options: &mut TpcdsOptions, declared: Option<SchemaRef>) -> Result<SchemaRef> {
    options.default_to(name);
    resolve_typed(&(generator(&options.table)?.schema)(), declared, &options.table)
}

/// Goes on after the runs that were `given`.
pub(super) fn open(options: &TpcdsOptions, request: Request, given: u64) -> Result<Box<dyn Source>> {
    let generator = generator(&options.table)?;
    let session = SessionBuilder::new()
        .with_scale_factor(options.scale)
        .build()
        .map_err(|error| Error::new(error.to_string()))?;
    let fields = find_fields(&request.wanted.fields, &field_names(&(generator.schema)()), generator.name)?;
    let rows = session.get_scaling().get_row_count(generator.table);
    let runs = rows.div_ceil(RUN_LEN);
    let mut dice = SmallRng::seed_from_u64(options.seed ^ generator.table as u64);
    // A stride near the golden section, with no factor in common, visits every run and scatters them.
    let coprime = |stride: &u64| greatest_common_divisor(*stride, runs) == 1;
    let stride = ((runs as f64 * 0.618) as u64..).find(coprime).filter(|_| options.shuffle).unwrap_or(1);
    let first_run = if options.shuffle { dice.random_range(0..runs.max(1)) } else { 0 };
    let next_run = ((u128::from(first_run) + u128::from(given) * u128::from(stride)) % u128::from(runs.max(1))) as u64;
    (0..given.div_ceil(RUNS_IN_PIECE)).for_each(|_| _ = dice.random::<u64>());
    let partition =
        request.clock.as_ref().map(|clock| clock.add_partition(0, generator.name.into(), crate::repr::time::BEGINNING));
    let table = Arc::new(Generated { generator, session, fields, request });
    Ok(Box::new(TpcdsSource {
        table,
        rows,
        runs,
        stride,
        next_run,
        given,
        dice: options.shuffle.then_some(dice),
        partition,
    }))
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a.max(1) } else { greatest_common_divisor(b, a % b) }
}

struct Generated {
    generator: &'static Generator,
    session: Session,
    fields: Vec<usize>,
    request: Request,
}

struct TpcdsSource {
    table: Arc<Generated>,
    rows: u64,
    runs: u64,
    stride: u64,
    next_run: u64,
    given: u64,
    dice: Option<SmallRng>,
    partition: Option<Partition>,
}

impl Source for TpcdsSource {
    fn next(&mut self) -> Result<Next> {
        let count = RUNS_IN_PIECE.min(self.runs - self.given);
        if count == 0 {
            return Ok(Next::End);
        }
        self.given += count;
        let next_run = |_| {
            let start = self.next_run * RUN_LEN;
            self.next_run = (self.next_run + self.stride) % self.runs;
            start..self.rows.min(start + RUN_LEN)
        };
        let runs: Vec<Range<u64>> = (0..count).map(next_run).collect();
        let (table, seed) = (self.table.clone(), self.dice.as_mut().map(Rng::random));
        let rows =
            (count * RUN_LEN) as usize * if table.generator.name.ends_with("_sales") { MAX_ROWS_IN_ORDER } else { 2 };
        let turn = self.partition.as_ref().map(Partition::turn);
        let decode = move || {
            let batch = table.generate(&runs, seed)?;
            let changes = table.request.wanted.convert(&batch, &(0..table.fields.len()).collect::<Vec<_>>());
            let source = table.generator.name;
            let changes = changes.map_err(|(column, error)| error.context(format!("{source}, column \"{column}\"")))?;
            let Some(turn) = turn else { return Ok(changes) };
            turn.screen(
                changes,
                |row| row,
                |row, error| {
                    let (position, record) = ("a generated row".into(), JsonWriter::record(&batch, row)?);
                    table.request.rejects.late(Reject {
                        source,
                        position,
                        column: None,
                        error,
                        record: record.as_bytes(),
                    })
                },
            )
        };
        Ok(Next::Piece(Piece { rows, bytes: 0, decode: Box::new(decode) }))
    }

    fn source_offset(&self) -> SourceOffset {
        SourceOffset { runs: self.given, ..SourceOffset::default() }
    }

    fn progress(&self) -> f64 {
        if self.given == self.runs { 1.0 } else { self.given as f64 / self.runs as f64 }
    }
}

impl Generated {
    fn generate(&self, runs: &[Range<u64>], shuffle_seed: Option<u64>) -> Result<RecordBatch> {
        let batches = runs.iter().flat_map(|run| (self.generator.read)(self.session.clone(), run.start + 1, run.end));
        let batches: Vec<RecordBatch> =
            batches.map(|batch| batch?.project(&self.fields)).collect::<Result<_, _>>().explained()?;
        let schema = Arc::new((self.generator.schema)().project(&self.fields).explained()?);
        let batch = concat_batches(&schema, &batches).explained()?;
        let Some(seed) = shuffle_seed else { return Ok(batch) };
        let mut order: Vec<u32> = (0..batch.num_rows() as u32).collect();
        order.shuffle(&mut SmallRng::seed_from_u64(seed));
        take_rows(&batch, &order)
    }
}
