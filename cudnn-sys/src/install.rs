//! Finds one cuDNN installation and loads all of it.
//!
//! cuDNN loads its parts by name when it first needs them: it takes them from whichever
//! installation the system loader prefers, and aborts the process if one is missing. Loading each
//! part by its path beforehand prevents both.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::library::Library;
use crate::{CUDNN_STATUS_SUCCESS, Functions, cublas, cudnnStatus_t, nvrtc, search};

/// Every part after `graph`, each after those that it depends on, and whether all 9.x have it.
const PARTS: [(&str, bool); 8] = [
    ("ops", true),
    ("cnn", true),
    ("adv", true),
    ("engines_precompiled", true),
    ("engines_runtime_compiled", true),
    ("heuristic", true),
    ("engines_tensor_ir", false),
    ("ext", false),
];

/// The first version that tells an engine's workspace before its plan is built: 9.2.0.
const OLDEST: usize = 90_200;

const HOW_TO_INSTALL: &str = "Install cuDNN 9 (for example `pip install nvidia-cudnn-cu13`, or \
    `nvidia-cudnn-cu12` for a CUDA 12 driver) and, unless it is in the active environment or on \
    the loader's path, set CUDNN_PATH to its directory";

/// Why a library could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// There is no cuDNN 9 in any of the places searched.
    #[error("cuDNN 9 was not found. Tried:\n  {}\n{HOW_TO_INSTALL}", tried.join("\n  "))]
    NotFound {
        /// Each place, with what was there.
        tried: Vec<String>,
    },
    /// A file that cuDNN needs is missing, damaged or of another version.
    #[error("the cuDNN in {} cannot use {file}: {cause}. {cure}", directory.display())]
    Incomplete {
        /// The installation.
        directory: PathBuf,
        /// The name of the file.
        file: String,
        /// What is wrong with it.
        cause: String,
        /// What to install.
        cure: String,
    },
    /// The installation is a cuDNN 9 from before 9.2.
    #[error("the cuDNN in {} is {version}, but 9.2 or later is needed. {HOW_TO_INSTALL}", directory.display())]
    TooOld {
        /// The installation.
        directory: PathBuf,
        /// Its version, such as `9.1.0`.
        version: String,
    },
    /// The process already holds another installation, and two cannot be kept apart.
    #[error("cannot load cuDNN from {}: this process already uses the one in {}", wanted.display(), loaded.display())]
    Conflict {
        /// The directory asked for.
        wanted: PathBuf,
        /// The directory in use.
        loaded: PathBuf,
    },
    /// The NVIDIA driver's library is missing.
    #[error("the NVIDIA driver was not found ({cause}); install one for CUDA 12 or newer")]
    NoDriver {
        /// The system loader's message.
        cause: String,
    },
}

/// The cuDNN installation that this process uses. Dereferences to its functions.
pub struct Installation {
    functions: Functions,
    directory: PathBuf,
    version: usize,
    cuda_major: usize,
    files: Vec<PathBuf>,
    cublas: cublas::Functions,
    nvrtc: Result<nvrtc::Functions, LoadError>,
}

impl Installation {
    /// The directory that holds every part.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The version as cuDNN numbers it: 9.19.0 is 91900.
    pub fn version(&self) -> usize {
        self.version
    }

    /// The major version of CUDA that this cuDNN was built for.
    pub fn cuda_major(&self) -> usize {
        self.cuda_major
    }

    /// Every file that was loaded: cuDNN's parts, cuBLASLt and, if present, NVRTC's two.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Whether NVRTC was found. Without it most versions offer no run-time compiled engines.
    pub fn nvrtc(&self) -> Result<(), &LoadError> {
        self.compiler().map(drop)
    }

    /// NVRTC's functions, or why it could not be loaded.
    pub fn compiler(&self) -> Result<&nvrtc::Functions, &LoadError> {
        self.nvrtc.as_ref()
    }

    /// cuBLASLt's functions.
    #[inline]
    pub fn cublas(&self) -> &cublas::Functions {
        &self.cublas
    }
}

impl std::ops::Deref for Installation {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

static INSTALLATION: OnceLock<Installation> = OnceLock::new();

/// The process's cuDNN, loaded on first use.
///
/// A cuDNN that the process already holds (linked, or loaded by a framework) is used as it is.
/// Otherwise the first one under `CUDNN_PATH`, `CUDA_HOME`, `CUDA_PATH`, `CONDA_PREFIX` or
/// `VIRTUAL_ENV` is taken, and last the system loader's.
#[inline]
pub fn cudnn() -> Result<&'static Installation, LoadError> {
    INSTALLATION.get().map_or_else(|| load_once(None), Ok)
}

/// Makes the cuDNN under `root` the process's. Call it before anything else uses cuDNN.
pub fn cudnn_from(root: impl AsRef<Path>) -> Result<&'static Installation, LoadError> {
    let root = root.as_ref();
    let wanted = find_under(root).map_err(|found| LoadError::NotFound { tried: vec![found] })?;
    load_once(Some(wanted))
}

#[cold]
fn load_once(wanted: Option<PathBuf>) -> Result<&'static Installation, LoadError> {
    static LOADING: Mutex<()> = Mutex::new(());
    let _loading = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
    keep_link();
    let loaded = Library::already_loaded(&main_file(9)).and_then(|main| directory_of(&main));
    let directory = match (loaded, wanted) {
        (Some(loaded), Some(wanted)) if loaded != wanted => {
            return Err(LoadError::Conflict { wanted, loaded });
        }
        (Some(directory), _) | (None, Some(directory)) => directory,
        (None, None) => find()?,
    };
    if let Some(installation) = INSTALLATION.get() {
        return Ok(installation);
    }
    let installation = load(directory)?;
    Ok(INSTALLATION.get_or_init(|| installation))
}

/// Refers to one symbol, so that the linker keeps cuDNN. The table is still filled by name:
/// linking every function would tie the program to the newest version.
fn keep_link() {
    #[cfg(feature = "link")]
    {
        unsafe extern "system" {
            fn cudnnGetVersion() -> usize;
        }
        std::hint::black_box(cudnnGetVersion as unsafe extern "system" fn() -> usize);
    }
}

fn file_name(stem: &str, major: usize) -> String {
    match (cfg!(windows), stem) {
        (true, "nvrtc") => format!("nvrtc64_{major}0_0.dll"),
        (true, _) => format!("{stem}64_{major}.dll"),
        (false, _) => format!("lib{stem}.so.{major}"),
    }
}

fn main_file(major: usize) -> String {
    file_name("cudnn", major)
}

fn directory_of(main: &Library) -> Option<PathBuf> {
    main.file_of("cudnnGetVersion")?.parent()?.canonicalize().ok()
}

fn find() -> Result<PathBuf, LoadError> {
    let mut tried = Vec::new();
    for (variable, root) in search::roots() {
        match find_under(&root) {
            Ok(directory) => return Ok(directory),
            Err(found) => tried.push(format!("{variable}={found}")),
        }
    }
    match Library::open(main_file(9)).map(|main| directory_of(&main)) {
        Ok(Some(directory)) => return Ok(directory),
        Ok(None) => tried.push(format!("the system loader: its {} is not cuDNN", main_file(9))),
        Err(cause) => tried.push(format!("the system loader: {cause}")),
    }
    if Library::open(main_file(8)).is_ok() {
        tried.push("the system loader: has cuDNN 8, which is too old".into());
    }
    Err(LoadError::NotFound { tried })
}

/// The directory of the cuDNN 9 under `root`, or a line that says what is there instead.
fn find_under(root: &Path) -> Result<PathBuf, String> {
    let directories = search::library_directories(root);
    let holding = |major| directories.iter().find(|path| path.join(main_file(major)).exists());
    let found = match (holding(9), holding(8)) {
        (Some(directory), _) => return directory.canonicalize().map_err(|error| error.to_string()),
        (None, Some(_)) => "has cuDNN 8, which is too old".into(),
        (None, None) => format!("no {}", main_file(9)),
    };
    Err(format!("{}: {found}", root.display()))
}

fn load(directory: PathBuf) -> Result<Installation, LoadError> {
    let mut loader = Loader { directory, files: Vec::new() };
    let graph = loader.part("cudnn_graph")?;
    let query = |name| {
        // SAFETY: both version queries take nothing and return a `size_t`.
        let answer = unsafe { graph.symbol::<extern "system" fn() -> usize>(name) };
        answer.map(|query| query()).ok_or_else(|| loader.broken("cudnn_graph", "it is not cuDNN"))
    };
    let (version, cuda_major) = (query("cudnnGetVersion")?, query("cudnnGetCudartVersion")? / 1000);

    if version < OLDEST {
        let version = format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        return Err(LoadError::TooOld { directory: loader.directory, version });
    }

    let cublas = loader.dependency("cublasLt", cuda_major, "cublasLtCreate", "nvidia-cublas")?;
    // SAFETY: this file is cuBLASLt.
    let cublas = unsafe { cublas::Functions::resolve(&cublas) };
    let nvrtc = loader.nvrtc(cuda_major);
    for (part, always) in PARTS {
        let stem = format!("cudnn_{part}");
        if always || loader.directory.join(file_name(&stem, 9)).exists() {
            let library = loader.part(&stem)?;
            loader.check_version(&library, &stem, part)?;
        }
    }
    // SAFETY: this file is cuDNN 9's main library.
    let functions = unsafe { Functions::resolve(&loader.part("cudnn")?) };
    let Loader { directory, files } = loader;
    Ok(Installation { functions, directory, version, cuda_major, files, cublas, nvrtc })
}

struct Loader {
    directory: PathBuf,
    files: Vec<PathBuf>,
}

impl Loader {
    fn part(&mut self, stem: &str) -> Result<Library, LoadError> {
        let path = self.directory.join(file_name(stem, 9));
        let library = Library::open(&path).map_err(|cause| self.broken(stem, &cause))?;
        self.files.push(path);
        Ok(library)
    }

    /// Asks the parts that can tell whether they match `graph`.
    fn check_version(&self, library: &Library, stem: &str, part: &str) -> Result<(), LoadError> {
        let name = format!("cudnn{}{}VersionCheck", part[..1].to_uppercase(), &part[1..]);
        // SAFETY: the version checks take nothing and return a status.
        match unsafe { library.symbol::<extern "system" fn() -> cudnnStatus_t>(&name) } {
            Some(check) if check() != CUDNN_STATUS_SUCCESS => {
                Err(self.broken(stem, "it is from another version of cuDNN"))
            }
            _ => Ok(()),
        }
    }

    fn broken(&self, stem: &str, cause: &str) -> LoadError {
        let cure = match cause.contains("libz.so") {
            true => "Install zlib (the package `zlib1g` or `zlib`)",
            false => HOW_TO_INSTALL,
        };
        self.incomplete(file_name(stem, 9), cause.into(), cure.into())
    }

    fn incomplete(&self, file: String, cause: String, cure: String) -> LoadError {
        LoadError::Incomplete { directory: self.directory.clone(), file, cause, cure }
    }

    /// NVRTC opens its builtins by name when it first compiles, and its wheel has no run path to
    /// find them by. So they are loaded here, from beside it.
    fn nvrtc(&mut self, cuda_major: usize) -> Result<nvrtc::Functions, LoadError> {
        const WHEEL: &str = "nvidia-cuda-nvrtc";
        let library = self.dependency("nvrtc", cuda_major, "nvrtcVersion", WHEEL)?;
        // SAFETY: this file is NVRTC.
        let functions = unsafe { nvrtc::Functions::resolve(&library) };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals. A failure leaves a version that no file has.
        let _ = unsafe { functions.nvrtcVersion(&mut major, &mut minor) };
        let file = match cfg!(windows) {
            true => format!("nvrtc-builtins64_{major}{minor}.dll"),
            false => format!("libnvrtc-builtins.so.{major}.{minor}"),
        };
        let beside = library.file_of("nvrtcVersion").map(|path| path.with_file_name(&file));
        let path = beside.filter(|path| path.exists()).unwrap_or_else(|| file.clone().into());
        Library::open(&path).map_err(|cause| self.lacking(file, cause, WHEEL, cuda_major))?;
        self.files.push(path);
        Ok(functions)
    }

    /// Loads a CUDA library: the process's own copy, else the one nearest to cuDNN, else the
    /// system loader's.
    fn dependency(
        &mut self,
        stem: &str,
        cuda_major: usize,
        symbol: &str,
        wheel: &str,
    ) -> Result<Library, LoadError> {
        let file = file_name(stem, cuda_major);
        let site = self.directory.ancestors().nth(3).filter(|site| site.join("nvidia").is_dir());
        let nearest = [Some(self.directory.as_path()), site]
            .into_iter()
            .flatten()
            .map(Path::to_owned)
            .chain(search::roots().map(|(_, root)| root))
            .flat_map(|root| search::library_directories(&root))
            .map(|directory| directory.join(&file))
            .find(|path| path.exists());
        let library = Library::already_loaded(&file)
            .map_or_else(|| Library::open(nearest.unwrap_or_else(|| file.clone().into())), Ok)
            .map_err(|cause| self.lacking(file.clone(), cause, wheel, cuda_major))?;
        self.files.push(library.file_of(symbol).unwrap_or_else(|| file.into()));
        Ok(library)
    }

    /// The error for a CUDA library that the package `wheel` has.
    fn lacking(&self, file: String, cause: String, wheel: &str, cuda_major: usize) -> LoadError {
        let suffix = if cuda_major == 12 { "-cu12" } else { "" };
        let cure = format!(
            "Install the CUDA {cuda_major} toolkit and set CUDA_HOME, or run \
             `pip install '{wheel}{suffix}=={cuda_major}.*'` in cuDNN's environment"
        );
        self.incomplete(file, cause, cure)
    }
}
