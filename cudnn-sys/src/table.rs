//! Function tables: each symbol is resolved once, and a missing one is an error when called.

/// The loaded library does not export a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the loaded library is too old to have `{name}`; install a newer cuDNN 9 or NVIDIA driver")]
pub struct MissingSymbol {
    /// The function's C name.
    pub name: &'static str,
}

macro_rules! function_table {
    ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        /// The library's functions. Each method has the contract of the C function of its name.
        pub struct Functions {
            $($name: Option<unsafe extern "system" fn($($type),*) $(-> $result)?>,)*
        }

        impl Functions {
            /// The C name of every function in the table.
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// # Safety
            /// `library` is the one that these bindings describe.
            pub(crate) unsafe fn resolve(library: &crate::library::Library) -> Self {
                // SAFETY: the signatures come from the library's own headers.
                unsafe { Self { $($name: library.symbol(concat!(stringify!($name), "\0")),)* } }
            }

            $(
                #[inline]
                pub unsafe fn $name(
                    &self,
                    $($argument: $type),*
                ) -> Result<function_table!(@result $($result)?), crate::MissingSymbol> {
                    let function =
                        self.$name.ok_or(crate::MissingSymbol { name: stringify!($name) })?;
                    // SAFETY: the caller keeps the C function's contract.
                    Ok(unsafe { function($($argument),*) })
                }
            )*
        }
    };
    (@result) => { () };
    (@result $result:ty) => { $result };
}
