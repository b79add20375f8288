//! Runs bindgen, and turns its `extern` block into a call of the `function_table!` macro.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use bindgen::{Builder, EnumVariation, RustTarget};

use crate::search;

/// The driver calls that `cudnnxx` makes. All exist since CUDA 12.0.
const DRIVER_FUNCTIONS: &str = "cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString \
    cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute cuDevicePrimaryCtxRetain \
    cuCtxGetCurrent cuCtxSetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxGetDevice \
    cuCtxSynchronize cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamWaitEvent \
    cuStreamGetCtx cuStreamBeginCapture_v2 cuStreamEndCapture cuStreamIsCapturing \
    cuStreamGetCaptureInfo_v2 cuStreamUpdateCaptureDependencies cuGraphInstantiateWithFlags \
    cuGraphLaunch cuGraphDestroy cuGraphExecDestroy cuEventCreate cuEventDestroy_v2 cuEventRecord \
    cuEventQuery cuEventSynchronize cuEventElapsedTime cuMemGetInfo_v2 cuMemPoolCreate \
    cuMemPoolSetAttribute cuMemPoolGetAttribute cuMemPoolTrimTo cuMemAllocFromPoolAsync \
    cuMemFreeAsync cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost cuMemcpyHtoDAsync_v2 \
    cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 cuMemsetD8Async cuMemsetD16Async cuMemsetD32Async \
    cuPointerGetAttribute cuModuleLoadData cuModuleGetFunction cuModuleUnload cuLaunchKernel \
    cuGraphGetNodes cuGraphAddChildGraphNode cuUserObjectCreate cuGraphRetainUserObject \
    cuThreadExchangeStreamCaptureMode cuGraphAddEventRecordNode cuFuncSetAttribute";

const NVRTC_FUNCTIONS: &str = "nvrtcVersion nvrtcGetErrorString nvrtcCreateProgram \
    nvrtcDestroyProgram nvrtcCompileProgram nvrtcGetProgramLogSize nvrtcGetProgramLog \
    nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetPTXSize nvrtcGetPTX nvrtcGetNumSupportedArchs \
    nvrtcGetSupportedArchs";

const CUBLAS_FUNCTIONS: &str = "cublasLtCreate cublasLtDestroy cublasLtGetStatusString \
    cublasLtMatrixLayoutCreate cublasLtMatrixLayoutDestroy cublasLtMatrixLayoutSetAttribute \
    cublasLtMatmulDescCreate cublasLtMatmulDescDestroy cublasLtMatmulDescSetAttribute \
    cublasLtMatmulPreferenceCreate cublasLtMatmulPreferenceDestroy \
    cublasLtMatmulPreferenceSetAttribute cublasLtMatmulAlgoGetHeuristic cublasLtMatmul";

/// Writes the cuDNN bindings to `OUT_DIR`. `scripts/regenerate` also names a `cuda.h` for the
/// driver's, the headers of cuBLASLt and NVRTC, and a directory that receives all four.
pub fn bindings() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=CUDNNXX_REGENERATE_INTO");
    let includes = search::roots()
        .flat_map(|(_, root)| search::library_directories(&root))
        .map(|directory| directory.join("../include"))
        .chain([PathBuf::from("/usr/local/cuda/include")])
        .filter(|directory| directory.is_dir())
        .map(|directory| format!("-I{}", directory.display()))
        .collect::<Vec<_>>();
    let cudnn = builder()?
        .header_contents("wrapper.h", "#include <cudnn.h>")
        .clang_args(&includes)
        .allowlist_file(r".*[/\\]cudnn[a-z0-9_]*\.h")
        .blocklist_type("CUstream_st|CUgraph_st");
    write(&cudnn, Path::new(&env::var("OUT_DIR")?), "cudnn")?;

    if let Some(directory) = env::var_os("CUDNNXX_REGENERATE_INTO") {
        let driver = builder()?
            .header(env::var("CUDNNXX_DRIVER_HEADER")?)
            .allowlist_function(DRIVER_FUNCTIONS.replace(' ', "|"))
            .allowlist_type("CU(stream|event|streamUpdateCaptureDependencies|userObject|userObjectRetain)_flags")
            .allowlist_type("CUmemorytype")
            .allowlist_var("CU_MEMHOSTALLOC_PORTABLE");
        let headers = format!("-I{}", env::var("CUDNNXX_LIBRARY_HEADERS")?);
        let library = |header: &str, functions: &str| -> Result<_, Box<dyn Error>> {
            Ok(builder()?
                .header_contents("wrapper.h", &format!("#include <{header}>"))
                .clang_args(includes.iter().chain([&headers]))
                .allowlist_function(functions.replace(' ', "|")))
        };
        let cublas = library("cublasLt.h", CUBLAS_FUNCTIONS)?
            .allowlist_type("cublasOperation_t|cublasLt(Epilogue|ReductionScheme)_t")
            .blocklist_type("CUstream_st");
        write(&cublas, directory.as_ref(), "cublas")?;
        write(&library("nvrtc.h", NVRTC_FUNCTIONS)?, directory.as_ref(), "nvrtc")?;
        write(&cudnn, directory.as_ref(), "cudnn")?;
        write(&driver, directory.as_ref(), "driver")?;
    }
    Ok(())
}

fn builder() -> Result<Builder, Box<dyn Error>> {
    Ok(Builder::default()
        .rust_target(RustTarget::stable(88, 0).map_err(|error| error.to_string())?)
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: true })
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .merge_extern_blocks(true)
        .use_core())
}

fn write(builder: &Builder, directory: &Path, name: &str) -> Result<(), Box<dyn Error>> {
    let generated = builder.clone().generate()?.to_string();
    let table = generated.replacen("unsafe extern \"C\" {", "function_table! {", 1);
    Ok(fs::write(directory.join(format!("{name}.rs")), table)?)
}
