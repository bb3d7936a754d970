//! COPY: a finite query's result as one file.

use sqlparser::ast::Query;

use super::{Done, Rows, Session};
use crate::catalog::FileEncoding;
use crate::common::error::{Error, Result};
use crate::common::text::plural;
use crate::connector::FileWriter;
use crate::planner::Audience;
use crate::repr::types::{batch_of, with_distinct_names};
use crate::sql::{Name, OptionValue};

impl Session {
    /// A file that is there already is replaced only once the new one is whole.
    pub(super) fn copy(&self, query: &Query, path: &OptionValue, options: &[(Name, OptionValue)]) -> Result<Done> {
        self.check_policy(|policy| policy.check_variables(options.iter().map(|(_, value)| value).chain([path])))?;
        let (path, encoding) = FileEncoding::for_copy(path, options)?;
        self.check_policy(|policy| policy.check_writing_file(&path))?;
        let plan = self.plan(query, Audience::Client)?;
        if plan.continuous && (plan.row_limit.is_none() || plan.retracts()) {
            let error = Error::new("COPY needs a result that ends, and this one reads a stream that has no end");
            return Err(error.help("use CREATE SINK, or give a topic stop = 'latest'"));
        }
        let schema = with_distinct_names(&plan.schema);
        let (mut file, mut count) = (FileWriter::create(&path, &self.file_access, &encoding, &schema)?, 0);
        for rows in Rows::of_query(self.start_for_client(plan)?) {
            let rows = rows?;
            file.write(&batch_of(&schema, rows.columns().to_vec(), rows.num_rows())?, None)?;
            count += rows.num_rows() as u64;
        }
        file.finish()?;
        Ok(Done { what: format!("wrote {} to {}", plural(count, "row"), path.display()), rows: count })
    }
}
