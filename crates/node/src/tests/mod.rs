mod disks;
mod fuzz;
mod model;
mod trial;
mod writes;
