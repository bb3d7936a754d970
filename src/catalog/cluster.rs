//! The cluster file, checked: the nodes, what work costs on each, and the paths inward from the edge.

use std::path::Path;

use serde::Deserialize;

use crate::common::error::{Error, Result};

const MAX_NODES: usize = 64;
/// The first node. It serves the clients, and has the tables, the views' rows and the sinks.
pub const CENTRE: usize = 0;

#[derive(Debug)]
pub struct Cluster {
    /// The core nodes, which hold state, come before those at the edge.
    pub nodes: Vec<Machine>,
    pub cores: usize,
}

#[derive(Debug)]
pub struct Machine {
    pub name: String,
    pub address: String,
    /// How long it takes over the same work, against the others.
    pub cpu_cost: f64,
    /// The next node on the way to the centre, and the nanoseconds that sending a row there is worth.
    pub inward: usize,
    pub link_cost: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    node: Vec<WrittenNode>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenNode {
    name: String,
    address: String,
    cpu_cost: Option<f64>,
    inward: Option<String>,
    link_cost: Option<f64>,
}

impl Cluster {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| Error::new(error.to_string()));
        text.and_then(|text| Self::parse(&text))
            .map_err(|error| error.context(format!("cannot use the cluster file {}", path.display())))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut written =
            toml::from_str::<Written>(text).map_err(|error| Error::new(error.to_string().trim_end()))?.node;
        if !(1..=MAX_NODES).contains(&written.len()) {
            return Err(Error::new(format!("it must have from 1 to {MAX_NODES} nodes")));
        }
        if written[CENTRE].inward.is_some() {
            return Err(Error::new("the first node is the centre, so nothing is `inward` of it"));
        }
        written.sort_by_key(|node| node.inward.is_some());
        let machine = |(at, node): (usize, &WrittenNode)| {
            node.checked(&written[..at], &written).map_err(|error| error.context(format!("node `{}`", node.name)))
        };
        let nodes = written.iter().enumerate().map(machine).collect::<Result<_>>()?;
        let cluster = Self { nodes, cores: written.partition_point(|node| node.inward.is_none()) };
        match (0..written.len()).find(|&node| cluster.way_in(node, 1).last().is_some_and(|&end| end != CENTRE)) {
            Some(node) => {
                Err(Error::new(format!("the path inward from `{}` goes round in a circle", written[node].name)))
            }
            None => Ok(cluster),
        }
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        position(self.nodes.iter().map(|node| &node.name), name)
    }

    /// The nodes that rows pass after `from`, until they are on one of the first `cores`.
    pub fn way_in(&self, from: usize, cores: usize) -> Vec<usize> {
        let next = |&node: &usize| (node >= cores).then(|| self.nodes[node].inward);
        std::iter::successors(Some(from), next).skip(1).take(self.nodes.len()).collect()
    }

    /// Whether any work is cheaper at the centre than on another core node.
    pub fn has_faster_centre(&self) -> bool {
        self.nodes[..self.cores].iter().any(|node| node.cpu_cost > self.nodes[CENTRE].cpu_cost)
    }
}

fn position<'a>(names: impl Iterator<Item = &'a String> + Clone, name: &str) -> Result<usize> {
    names.clone().position(|known| known == name).ok_or_else(|| {
        let all: Vec<&str> = names.clone().map(String::as_str).collect();
        Error::new(format!("the cluster has no node `{name}`"))
            .help(format!("it has {}", all.join(", ")))
            .suggest(name, names)
    })
}

impl WrittenNode {
    fn checked(&self, earlier: &[Self], all: &[Self]) -> Result<Machine> {
        let (cpu_cost, link_cost) = (self.cpu_cost.unwrap_or(1.0), self.link_cost.unwrap_or(50.0));
        let has_port = self
            .address
            .rsplit_once(':')
            .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0));
        let faults = [
            (self.name.is_empty(), "its name is empty"),
            (earlier.iter().any(|other| other.name == self.name), "two nodes have this name"),
            (!has_port, "write its address as HOST:PORT"),
            (earlier.iter().any(|other| other.address == self.address), "another node has the same address"),
            (!(0.001..=1000.0).contains(&cpu_cost), "`cpu_cost` must be from 0.001 to 1000"),
            (!(0.0..=1e9).contains(&link_cost), "`link_cost` must be from 0 to 1e9 nanoseconds"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            return Err(Error::new(fault));
        }
        let inward =
            self.inward.as_ref().map_or(Ok(CENTRE), |name| position(all.iter().map(|node| &node.name), name))?;
        Ok(Machine { name: self.name.clone(), address: self.address.clone(), cpu_cost, inward, link_cost })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(nodes: &[(&str, &str)]) -> Result<Cluster> {
        let node = |((name, more), port): (&(&str, &str), u16)| {
            format!("[[node]]\nname = '{name}'\naddress = 'localhost:{port}'\n{more}\n")
        };
        Cluster::parse(&nodes.iter().zip(1..).map(node).collect::<String>())
    }

    #[test]
    fn rows_go_inward_until_they_are_in_the_core() {
        let cluster =
            of(&[("centre", ""), ("edge", "inward = 'gate'"), ("gate", "inward = 'core'"), ("core", "cpu_cost = 2")])
                .unwrap();
        let [edge, gate, core] = ["edge", "gate", "core"].map(|name| cluster.find(name).unwrap());
        assert_eq!((cluster.cores, cluster.way_in(edge, 2), cluster.way_in(core, 2)), (2, vec![gate, core], vec![]));
        assert_eq!(cluster.way_in(edge, 1), [gate, core, CENTRE]);
    }

    #[test]
    fn each_fault_is_named() {
        for (nodes, expected) in [
            (&[][..], "missing field `node`"),
            (&[("a", "inward = 'b'"), ("b", "")], "the first node is the centre"),
            (&[("a", ""), ("a", "")], "two nodes have this name"),
            (&[("a", ""), ("b", "inward = 'c'"), ("c", "inward = 'b'")], "circle"),
            (&[("a", ""), ("b", "inward = 'b'")], "circle"),
            (&[("a", ""), ("b", "inward = 'x'")], "no node `x`"),
            (&[("a", "cpu_cost = nan")], "`cpu_cost` must be"),
            (&[("a", "link_cost = -1")], "`link_cost` must be"),
            (&[("a", "cpu = 1")], "unknown field `cpu`"),
        ] {
            let error = of(nodes).unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
    }
}
