mod disks;
mod model;
mod trial;
mod writes;
