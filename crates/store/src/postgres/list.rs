//! Lists of sessions. Each condition has an index in the order of the list, and a leapfrog
//! join intersects them. So the cost is that of the most selective condition.

use tokio_postgres::types::ToSql;

use super::store::SESSION;
use crate::SessionQuery;
use crate::rows::signed;

#[derive(Default)]
pub(super) struct Parameters<'a>(Vec<Box<dyn ToSql + Send + Sync + 'a>>);

impl<'a> Parameters<'a> {
    /// Returns its placeholder.
    fn add(&mut self, value: impl ToSql + Send + Sync + 'a, kind: &str) -> String {
        self.0.push(Box::new(value));
        format!("${}::{kind}", self.0.len())
    }

    pub(super) fn borrowed(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.0.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect()
    }
}

/// The statement, whose columns are the cursor and [`SESSION`], and its parameters.
pub(super) fn statement(query: &SessionQuery) -> (String, Parameters<'_>) {
    let (mut values, mut seeks) = (Parameters::default(), Vec::new());
    let in_sessions = |key, value: &str| seek("sessions", "number", key, value);
    if let Some(status) = query.status {
        seeks.push(in_sessions("status", &values.add(status.as_str(), "text")));
    }
    if let Some(parent) = &query.parent {
        seeks.push(in_sessions("parent", &values.add(parent.as_bytes(), "bytea")));
    }
    if query.roots_only {
        seeks.push(in_sessions("(parent IS NULL)", "true"));
    }
    if let Some(reason) = query.last_reason {
        seeks.push(in_sessions("last_reason", &values.add(reason, "text")));
    }
    for (key, value) in &query.metadata {
        let [key, value] = [key, value].map(|text| values.add(text.as_bytes(), "bytea"));
        let label = format!("label({key}, {value})");
        seeks.push(seek("metadata", "session", "label(key, value)", &label));
    }
    if let Some(time) = query.created_after {
        // Numbers follow times closely but not exactly, so the index is needed only at the list's end.
        let time = values.add(signed(time), "bigint");
        seeks.push(format!(
            "SELECT CASE WHEN created_at > {time} THEN number ELSE (
                 SELECT max(number + 0) FROM sessions WHERE created_at > {time} AND number + 0 <= top) END
             FROM sessions WHERE number <= top ORDER BY number DESC LIMIT 1"
        ));
    }
    if seeks.is_empty() {
        seeks.push("SELECT max(number) FROM sessions WHERE number <= top".into());
    }
    let seeks = seeks.join("), 0), coalesce((");
    let start = values.add(query.after.map_or(i64::MAX, signed) - 1, "bigint");
    let limit = values.add(signed((query.limit as u64).saturating_add(1)), "bigint");
    // The walk goes only as far as it is read. `OFFSET 0` keeps its seeks from being made twice.
    let sql = format!(
        "WITH RECURSIVE walk (top, found) AS (
             SELECT {start}, false
             UNION ALL
             SELECT lowest - (lowest = top)::int, lowest = top
             FROM walk, LATERAL (SELECT least(coalesce(({seeks}), 0)) AS lowest OFFSET 0) AS step
             WHERE top > 0
         )
         SELECT s.number, {SESSION} FROM sessions s WHERE s.number = ANY (ARRAY(
             SELECT top + 1 FROM walk
             WHERE found AND (SELECT status FROM sessions WHERE number = top + 1) <> 'deleting'
             LIMIT {limit}))
         ORDER BY s.number DESC"
    );
    (sql, values)
}

/// The highest `number`, up to `top`, of the rows whose `key` is `value`.
///
/// With a plain `=`, the planner may walk the primary key if it takes the value for a common one.
fn seek(table: &str, number: &str, key: &str, value: &str) -> String {
    format!(
        "SELECT {number} FROM {table} WHERE {key} >= {value} AND ({key}, {number}) <= ({value}, top)
         ORDER BY {key} DESC, {number} DESC LIMIT 1"
    )
}

#[cfg(test)]
mod tests {
    use outboard_testkit::{PostgresDatabase, psql};

    use super::*;
    use crate::rows::tests::selective_queries;
    use crate::{PostgresStore, Store};

    #[tokio::test]
    async fn a_list_reads_few_pages_whichever_of_its_conditions_is_the_rare_one() {
        let database = PostgresDatabase::create();
        let store = PostgresStore::open(database.url()).await.unwrap();
        let fill = "SET search_path = outboard;
            INSERT INTO sessions SELECT n, ('s' || n)::bytea, CASE WHEN n > 3 THEN bytea 's1' END, '', '', NULL,
                CASE WHEN n > 3 THEN 'waiting' ELSE 'idle' END, 0, 1, '', n, n, NULL,
                CASE WHEN n > 3 THEN 'done' ELSE 'error' END FROM generate_series(1, 20000) n;
            INSERT INTO metadata SELECT number, 'app', 'shop' FROM sessions;
            INSERT INTO metadata SELECT number, 'user', (number % 7000)::text::bytea FROM sessions";
        for preparation in [fill, "ANALYZE"] {
            psql(database.url(), preparation);
            for (query, count) in selective_queries() {
                assert_eq!(store.sessions(query.clone()).await.unwrap().rows.len(), count);
                let (sql, values) = statement(&query);
                let explain = format!("EXPLAIN (ANALYZE, BUFFERS) {sql}");
                let values = values.borrowed();
                let plan = store.all(&explain, &values, |row| row.value::<String>()).await;
                let plan = plan.unwrap().join("\n");
                let pages = plan.split_once("shared hit=").unwrap().1.split_whitespace().next();
                assert!(pages.unwrap().parse::<u32>().unwrap() < 200, "{query:?}\n{plan}");
            }
        }
    }
}
