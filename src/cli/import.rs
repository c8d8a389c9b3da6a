//! `tidegate import`.

use std::path::PathBuf;

use super::output;
use crate::config::upstreams::Origin;
use crate::tools::import::{nginx, sentinel};

#[derive(clap::Subcommand)]
pub enum Product {
    /// From nginx's servers, locations, upstreams and limits
    Nginx {
        /// nginx.conf, or one site's file
        file: PathBuf,
        /// Take the servers on this port [default: the port that proxies most]
        #[arg(long)]
        port: Option<u16>,
    },
    /// From Alibaba Sentinel's flow, gateway flow and degrade rules
    Sentinel {
        /// A JSON array of rules
        file: PathBuf,
        /// The service that the rules guard
        #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8000", value_parser = Origin::of_server)]
        upstream: Origin,
    },
}

pub fn run(product: &Product) -> anyhow::Result<()> {
    let imported = match product {
        Product::Nginx { file, port } => nginx::import(file, *port)?,
        Product::Sentinel { file, upstream } => sentinel::import(file, &upstream.to_string())?,
    };
    output::print(&imported.yaml, &imported.notes)
}
