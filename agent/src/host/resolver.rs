//! How the static binary looks names up.

/// Keeps to `/etc/hosts` and DNS, which are built into glibc.
///
/// For any other entry of `nsswitch.conf`, such as `resolve` or `mdns4_minimal`, a static glibc would load the
/// machine's own module and with it a second C library of another version, which can crash it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code, reason = "only glibc's C interface can overrule nsswitch.conf")]
pub fn use_built_in_lookups() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings that live for ever, and no other thread has started a lookup yet.
    // It fails only without memory, and then nsswitch.conf still applies.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

#[cfg(not(all(target_env = "gnu", target_feature = "crt-static")))]
pub fn use_built_in_lookups() {}
