//! The library as its callers use it. One binary, because each takes seconds to link.

mod aggregate;
mod changelog;
mod damage;
mod live;
mod modern_images;
mod old_images;
mod pushdown;
mod sql_files;
mod support;
