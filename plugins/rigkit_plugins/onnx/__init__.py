"""Runs any ONNX model as a policy or an analyzer, configured in YAML."""

import rigkit


@rigkit.hookimpl
def rigkit_components() -> list[rigkit.ComponentInfo]:
    module = f"{__name__}.components"
    return [
        rigkit.ComponentInfo("onnx", "policy", "Runs an ONNX model in the loop", f"{module}:OnnxPolicy"),
        rigkit.ComponentInfo(
            "onnx.analyzer", "analyzer", "Runs an ONNX model in a worker, or on files", f"{module}:OnnxAnalyzer"
        ),
    ]
