//! A source's slot and publication, and the checks that a database can be followed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_identifier;

use super::link::{Link, is_passing};
use super::shape::Shape;
use super::walsender::{Lsn, Walsender};
use crate::catalog::ReplicationOptions;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

const OLDEST_VERSION: i32 = 130_000;
const POLL_TIME: Duration = Duration::from_millis(5);

/// One source's hold on a database.
pub struct Subscription {
    pub options: ReplicationOptions,
    pub slot: String,
    pub publication: String,
}

impl Subscription {
    /// `token` tells the source from every other.
    pub fn new(source: &str, token: &str, options: ReplicationOptions) -> Self {
        let plain = |text: &str| -> String {
            text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect()
        };
        let slot = format!("plait_{:.24}_{}", plain(source), plain(token));
        Self { publication: options.publication.clone().unwrap_or_else(|| slot.clone()), slot, options }
    }

    fn user(&self) -> String {
        escape_identifier(&self.options.database.user)
    }

    /// Gives the tables of a new source, if all is in place to follow them. It changes nothing.
    pub async fn survey(&self) -> Result<Vec<Shape>> {
        let link = Link::connect(&self.options.database).await?;
        self.check_server(&link).await?;
        self.connect().await?;
        self.check_publication(&link).await?;
        let mut oids = Vec::new();
        for name in &self.options.tables {
            let missing = || {
                let error = Error::new(format!("{} has no table {name}", self.options.database));
                error.of(SqlState::UnknownRelation).help("name its schema too, and put capitals in double quotes")
            };
            oids.push(link.find_table(name).await?.ok_or_else(missing)?);
        }
        if oids.is_empty() {
            let roots = "SELECT ARRAY(SELECT DISTINCT coalesce(pg_partition_root(t), t)::oid FROM pg_publication_tables, \
                CAST(format('%I.%I', schemaname, tablename) AS regclass) t WHERE pubname = $1)";
            oids = link.value(roots, &[&self.publication]).await?;
        }
        let shapes: Vec<Shape> = link.shapes(&oids, &self.publication).await?.into_values().collect();
        if shapes.is_empty() {
            return Err(Error::new(format!("the publication `{}` has no tables", self.publication)));
        }
        link.run("SET row_security = off").await?;
        for shape in &shapes {
            self.check_readable(&link, shape).await?;
            if self.options.publication.is_some() {
                shape.check_published(&self.publication)?;
            }
            if let Some(parent) = shapes.iter().find(|other| other.oid != shape.oid && other.includes(shape.oid)) {
                let error = Error::new(format!("{} is a partition of {}", shape.quoted_name(), parent.quoted_name()));
                return Err(error.help("name only one of them"));
            }
        }
        link.run("BEGIN").await?;
        self.publish(&link, &shapes.iter().map(Shape::quoted_name).collect::<Vec<_>>()).await?;
        link.run("ROLLBACK").await.map(|()| shapes)
    }

    async fn check_server(&self, link: &Link) -> Result<()> {
        let settings = "SELECT current_setting('server_version_num')::int, current_setting('wal_level'), \
            current_setting('max_replication_slots')::int8, (SELECT count(*) FROM pg_replication_slots), \
            current_setting('max_wal_senders')::int8, (SELECT count(*) FROM pg_stat_replication)";
        let row = link.row(settings, &[]).await?;
        let needs = |problem: &str, setting: String| {
            let error = Error::new(format!("{} {problem}", self.options.database));
            Err(error.help(format!("run there, and then restart it: ALTER SYSTEM SET {setting}")))
        };
        if row.get::<_, i32>(0) < OLDEST_VERSION {
            return Err(Error::unsupported("a PostgreSQL before version 13"));
        }
        if row.get::<_, &str>(1) != "logical" {
            return needs("does not log enough for logical replication", "wal_level = logical".into());
        }
        // The second of each is for the snapshot.
        for (at, what, setting) in
            [(2, "replication slots", "max_replication_slots"), (4, "senders", "max_wal_senders")]
        {
            let (most, used): (i64, i64) = (row.get(at), row.get(at + 1));
            if most < used + 2 {
                return needs(&format!("does not have two free {what}"), format!("{setting} = {}", used + 10));
            }
        }
        Ok(())
    }

    async fn check_readable(&self, link: &Link, shape: &Shape) -> Result<()> {
        let (name, user) = (shape.quoted_name(), self.user());
        let Err(error) = link.run(&format!("{} LIMIT 0", shape.select(&shape.define()?.0))).await else {
            return Ok(());
        };
        let is_hidden = link.value("SELECT row_security_active($1::oid)", &[&shape.oid]).await?;
        Err(match error.state() {
            SqlState::Forbidden if is_hidden => error.help(format!("run there: ALTER ROLE {user} BYPASSRLS")),
            SqlState::Forbidden => error.help(format!("run there: GRANT SELECT ON {name} TO {user}")),
            _ => error,
        })
    }

    pub async fn connect(&self) -> Result<Walsender> {
        Walsender::connect(&self.options.database).await.map_err(|error| match error.state() {
            SqlState::Forbidden => error.help(format!("run there: ALTER ROLE {} REPLICATION", self.user())),
            _ => error,
        })
    }

    /// It is an error unless the user's own publication, if there is one, sends every kind of change.
    pub async fn check_publication(&self, link: &Link) -> Result<()> {
        let Some(name) = &self.options.publication else { return Ok(()) };
        let sends_all = "SELECT (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate \
            FROM pg_publication WHERE pubname = $1)";
        let quoted = escape_identifier(name);
        let tables = match self.options.tables.join(", ") {
            none if none.is_empty() => "ALL TABLES".to_owned(),
            names => format!("TABLE {names}"),
        };
        match link.value(sends_all, &[name]).await? {
            Some(true) => Ok(()),
            Some(false) => Err(Error::new(format!("the publication {quoted} leaves out some kinds of change")).help(
                format!("run there: ALTER PUBLICATION {quoted} SET (publish = 'insert, update, delete, truncate')"),
            )),
            None => Err(Error::new(format!("there is no publication {quoted}"))
                .help(format!("run there: CREATE PUBLICATION {quoted} FOR {tables}"))),
        }
    }

    pub async fn has_publication(&self, link: &Link) -> Result<bool> {
        link.value("SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)", &[&self.publication]).await
    }

    /// Makes the source's own publication, unless it has the user's. Each of the `tables` is quoted.
    pub async fn publish(&self, link: &Link, tables: &[String]) -> Result<()> {
        if self.options.publication.is_some() {
            return Ok(());
        }
        let name = escape_identifier(&self.publication);
        let list = if tables.is_empty() { String::new() } else { format!("FOR TABLE ONLY {}", tables.join(", ONLY ")) };
        let created = link.run(&format!("DROP PUBLICATION IF EXISTS {name}; CREATE PUBLICATION {name} {list}")).await;
        created.map_err(|error| match error.state() {
            SqlState::Forbidden => error.context("cannot create a publication").help(format!(
                "add publication = 'plait', and have the tables' owner run there: CREATE PUBLICATION plait {list}"
            )),
            _ => error,
        })
    }

    /// Where its slot stands, unless that is gone or has lost the log that it needs.
    pub async fn slot_position(&self, link: &Link) -> Result<Option<Lsn>> {
        let position = "SELECT (SELECT confirmed_flush_lsn::text FROM pg_replication_slots s WHERE slot_name = $1 \
            AND wal_status <> 'lost' AND NOT to_jsonb(s) @> '{\"conflicting\": true}')";
        link.value::<Option<String>>(position, &[&self.slot]).await?.as_deref().map(Lsn::parse).transpose()
    }

    /// Gives where it starts. A temporary one goes with its connection.
    pub async fn create_slot(&self, connection: &mut Walsender, is_temporary: bool) -> Result<Lsn> {
        Ok(connection.create_slot(&self.slot, is_temporary, false).await?.0)
    }

    /// The database may not have seen yet that the connection which used the slot is closed.
    pub async fn drop_slot(&self, link: &Link) -> Result<()> {
        let own = "FROM pg_replication_slots WHERE slot_name = $1";
        loop {
            link.rows(&format!("SELECT pg_terminate_backend(active_pid) {own} AND active"), &[&self.slot]).await?;
            match link.rows(&format!("SELECT pg_drop_replication_slot(slot_name)::text {own}"), &[&self.slot]).await {
                Err(error) if is_passing(&error) && !link.is_closed() => tokio::time::sleep(POLL_TIME).await,
                Err(_) if link.rows(&format!("SELECT 1 {own}"), &[&self.slot]).await?.is_empty() => return Ok(()),
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Leaves nothing of it in the database.
    pub async fn remove(&self) -> Result<()> {
        let link = Link::connect(&self.options.database).await?;
        self.drop_slot(&link).await?;
        match self.options.publication {
            Some(_) => Ok(()),
            None => link.run(&format!("DROP PUBLICATION IF EXISTS {}", self.publication)).await,
        }
    }

    /// What does by hand what [`remove`](Self::remove) does.
    pub fn removal(&self) -> String {
        let publication = format!("; DROP PUBLICATION {}", self.publication);
        let publication = if self.options.publication.is_some() { "" } else { &publication };
        format!("SELECT pg_drop_replication_slot('{}'){publication}", self.slot)
    }

    /// The shapes of these tables, by their quoted names.
    pub async fn look_up(&self, link: &Link, tables: &[String]) -> Result<Vec<Option<Shape>>> {
        let mut oids = Vec::new();
        for name in tables {
            oids.push(link.find_table(name).await?.unwrap_or_default());
        }
        let mut shapes: BTreeMap<u32, Shape> = link.shapes(&oids, &self.publication).await?;
        Ok(oids.iter().map(|oid| shapes.remove(oid)).collect())
    }
}

impl Link {
    pub async fn is_standby(&self) -> Result<bool> {
        self.value("SELECT pg_is_in_recovery()", &[]).await
    }

    /// A place that comes after every commit so far, and that a stream will reach.
    ///
    /// A stream has only what is flushed. An asynchronous commit is flushed within three times `wal_writer_delay`, but
    /// the records of a transaction that is still open may not be for a long time.
    pub async fn end_of_commits(&self) -> Result<Lsn> {
        let flushed = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
        let inserted = flushed.replace("flush", "insert");
        let delay = "(SELECT setting::int8 FROM pg_settings WHERE name = 'wal_writer_delay')";
        let row = self.row(&format!("SELECT ({inserted})::text, {delay}"), &[]).await?;
        let end = Lsn::parse(row.get(0))?;
        let deadline = Instant::now() + 3 * Duration::from_millis(row.get::<_, i64>(1).unsigned_abs());
        loop {
            let flushed = Lsn::parse(&self.value::<String>(&format!("SELECT ({flushed})::text"), &[]).await?)?;
            if flushed >= end || Instant::now() >= deadline {
                return Ok(flushed.min(end));
            }
            tokio::time::sleep(POLL_TIME).await;
        }
    }
}
