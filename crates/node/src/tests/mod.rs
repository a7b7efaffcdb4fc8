mod disks;
mod fuzz;
mod merges;
mod model;
mod trial;
mod writes;
