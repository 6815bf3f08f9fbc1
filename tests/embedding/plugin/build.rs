//! Signal handlers and lanes outlive every runtime, so `dlclose` must leave the code in place.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
