"""Writes small models, with inputs and ONNX Runtime's outputs, into a folder each under the one that it is given.

They are what the standard's tests leave out: the com.microsoft operators, and combinations that exporters write.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)
cases = 0


class Fixed:
    """An input of a node that is an initialiser."""

    def __init__(self, value: Any) -> None:
        self.value = np.asarray(value)


class Made:
    """An input of a node that another node makes."""

    def __init__(self, op: str, *inputs: Any, **attributes: Any) -> None:
        self.op, self.inputs, self.attributes = op, inputs, attributes


Dequantized = partial(Made, "DequantizeLinear")


def normal(*shape: int) -> Any:
    return rng.standard_normal(shape, dtype=np.float32)


def codes(dtype: Any, *shape: int) -> Any:
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(*shape: int) -> Fixed:
    return Fixed(np.float32(rng.uniform(0.01, 0.03, shape)))


def i32(*values: Any) -> Any:
    return np.array(values, np.int32)


def case(op: str, *inputs: Any, outputs: int = 1, opset: int = 21, atol: float = 2e-5, **attributes: Any) -> None:
    """Writes the model of one node. An op that starts with a dot is Microsoft's, and an input may be None."""
    global cases
    cases += 1
    feeds: dict[str, Any] = {}
    nodes: list[onnx.NodeProto] = []
    initializers: list[onnx.TensorProto] = []

    def add(name: str, x: Any) -> str:
        if isinstance(x, Made):
            names = [add(f"{name}_{i}", part) for i, part in enumerate(x.inputs)]
            nodes.append(helper.make_node(x.op, names, [name], **x.attributes))
        elif isinstance(x, Fixed):
            initializers.append(numpy_helper.from_array(x.value, name))
        elif x is not None:
            feeds[name] = np.asarray(x)
        return "" if x is None else name

    names, results = [add(f"x{i}", x) for i, x in enumerate(inputs)], [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op.lstrip("."), names, results, domain="com.microsoft" * op.startswith("."), **attributes)
    graph = helper.make_graph(
        [*nodes, node],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(n) for n in results],
        initializers,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if nodes:  # It would round activations that the model does not.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    answers = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    folder = Path(sys.argv[1], f"{op.lstrip('.')}-{cases}")
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feeds)
    np.savez(folder / "outputs.npz", **dict(zip(results, answers, strict=True)))
    (folder / "atol").write_text(str(atol))


def standard() -> None:
    x = normal(2, 4, 7, 9)
    case(
        "Conv",
        x,
        Fixed(normal(6, 2, 3, 2)),
        Fixed(normal(6)),
        group=2,
        pads=[0, 2, 1, 1],
        strides=[2, 1],
        dilations=[1, 2],
    )
    for shape, groups in [((32, 2, 3, 2), 2), ((128, 4, 1, 1), 1), ((64, 1, 2, 1), 4)]:  # The CPU takes these packed.
        case("Conv", x, Fixed(normal(*shape)), Fixed(normal(shape[0])), group=groups, dilations=[2, 1])
    for picture, own in [(x[:, :1], (1, 1, 1, 1)), (x[:, :1, 0], (1, 1, 1)), (x[:, :, 0], (4, 1, 1))]:
        case("Conv", picture, Fixed(normal(*own)), group=own[0])
    case("Conv", x, Fixed(normal(4, 1, 3, 4)), group=4, auto_pad="SAME_UPPER", strides=[2, 2])
    case(
        "ConvTranspose",
        x,
        Fixed(normal(4, 3, 3, 4)),
        Fixed(normal(6)),
        group=2,
        strides=[2, 3],
        pads=[1, 0, 0, 2],
        output_padding=[1, 1],
    )
    case("ConvTranspose", x[:, :, 0], Fixed(normal(4, 3, 4)), Fixed(normal(3)), strides=[2], auto_pad="SAME_LOWER")
    case("MaxPool", x, outputs=2, kernel_shape=[3, 2], pads=[1, 0, 2, 1], strides=[2, 2], ceil_mode=1)
    case("MaxPool", x, outputs=2, kernel_shape=[2, 2], storage_order=1)
    for counted in (0, 1):
        case(
            "AveragePool",
            x,
            kernel_shape=[3, 3],
            pads=[1, 1, 1, 0],
            strides=[2, 3],
            ceil_mode=1,
            count_include_pad=counted,
        )
    case("MatMul", normal(2, 5, 400) / 20, Fixed(normal(400, 384)))
    case("GlobalLpPool", x, p=3, opset=7)
    case("Softmax", x, axis=2, opset=11)
    case("Pad", x, Fixed([0, 0, -1, 3, 0, -2, 2, 1]), mode="edge")
    case("Slice", x, Fixed([-1, 100]), Fixed([-(2**63), 2]), Fixed([-1, 2]), Fixed([-2, -3]))
    case("GroupNormalization", x, Fixed(normal(4)), Fixed(normal(4)), num_groups=2)
    for transform in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"):
        for mode in ("nearest", "linear", "cubic"):
            case("Resize", x, None, None, Fixed([2, 4, 17, 5]), mode=mode, coordinate_transformation_mode=transform)
    for mode in ("nearest", "linear"):
        case("Resize", x, Fixed(np.array([1, 1, 1.5, 0.6], np.float32)), mode=mode, opset=10)
        case("Upsample", x, scales=[1.0, 1.0, 2.0, 3.0], mode=mode, opset=7)
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        weights = [Fixed(normal(2, gates * 5, 3)), Fixed(normal(2, gates * 5, 5)), Fixed(normal(2, gates * 10))]
        case(
            op,
            normal(6, 3, 3),
            *weights,
            i32(6, 2, 4),
            normal(2, 3, 5),
            outputs=2,
            hidden_size=5,
            direction="bidirectional",
        )
    case(
        "GRU",
        normal(4, 2, 3),
        Fixed(normal(1, 15, 3)),
        Fixed(normal(1, 15, 5)),
        Fixed(normal(1, 30)),
        outputs=2,
        hidden_size=5,
        direction="reverse",
        linear_before_reset=1,
        activations=["HardSigmoid", "Elu"],
        activation_alpha=[0.3, 0.7],
        activation_beta=[0.4],
    )
    a, b = codes(np.uint64, 50), codes(np.uint64, 50) >> rng.integers(0, 60, 50, np.uint64)
    for op in ("Div", "Mod", "Max", "Less"):
        case(op, a, b)
    case("Cast", a, to=onnx.TensorProto.FLOAT)
    case("Mul", codes(np.int8, 50), codes(np.int8, 50))
    case(
        "MatMulInteger",
        np.full((3, 700), 255, np.uint8),
        Fixed(codes(np.uint8, 700, 5) | 128),
        np.uint8(1),
        Fixed(codes(np.uint8, 5) & 3),
    )
    case("DynamicQuantizeLinear", np.zeros(4, np.float32), outputs=3)


def fused() -> None:
    x, vector = normal(2, 5, 8), lambda: Fixed(normal(8))
    case(".Gelu", x)
    case(".QuickGelu", x)
    case(".BiasGelu", x, vector())
    case(".FastGelu", x, vector())
    case("SimplifiedLayerNormalization", x, vector(), epsilon=1e-3, axis=-1)
    case(".SkipLayerNormalization", x, normal(1, 5, 8), vector(), vector(), vector(), epsilon=1e-3)
    case(".SkipSimplifiedLayerNormalization", x, normal(2, 5, 8), vector(), vector(), epsilon=1e-3)
    case(
        ".EmbedLayerNormalization",
        i32([3, 1, 4], [1, 5, 0]),
        i32([0, 0, 1], [0, 1, 1]),
        Fixed(normal(6, 8)),
        Fixed(normal(4, 8)),
        Fixed(normal(2, 8)),
        vector(),
        vector(),
        i32([1, 1, 1], [1, 1, 0]),
        outputs=3,
    )
    case(".FusedMatMul", normal(3, 2, 4, 5), normal(2, 4, 6, 5), transBatchA=1, transB=1, alpha=0.5)
    case(".FusedGemm", x[0], Fixed(normal(8, 8)), vector(), activation="LeakyRelu", activation_alpha=0.2)
    case(
        ".FusedConv",
        normal(1, 2, 5, 5),
        Fixed(normal(3, 2, 3, 3)),
        Fixed(normal(3)),
        normal(1, 3, 3, 3),
        activation="Clip",
        activation_params=[0.0, 2.0],
    )


def attention() -> None:
    x, projection = normal(2, 5, 16), [Fixed(normal(16, 48) / 4), Fixed(normal(48))]
    seen = i32([1, 1, 1, 1, 1], [1, 0, 1, 1, 0])
    for mask in (None, i32(5, 3), i32(5, 4, 0, 1), seen, seen[:, None].repeat(5, 1)):
        case(".Attention", x, *projection, mask, num_heads=2)
    case(".Attention", x, *projection, None, normal(2, 2, 2, 3, 8), outputs=2, num_heads=2, unidirectional=1)
    case(
        ".Attention",
        x,
        *projection,
        None,
        None,
        normal(1, 2, 5, 5),
        num_heads=2,
        qkv_hidden_sizes=[12, 12, 24],
        scale=0.3,
    )
    case(
        ".QAttention",
        codes(np.uint8, 2, 5, 16),
        Fixed(codes(np.uint8, 16, 48)),
        Fixed(normal(48)),
        scales(),
        Fixed(np.float32(0.002)),
        seen,
        np.uint8(120),
        Fixed(np.uint8(130)),
        num_heads=2,
    )
    case(
        ".MultiHeadAttention",
        normal(2, 3, 16),
        x,
        normal(2, 5, 8),
        Fixed(normal(40)),
        seen,
        normal(2, 1, 3, 5),
        num_heads=2,
    )
    case(".MultiHeadAttention", x, normal(2, 2, 7, 8), normal(2, 2, 7, 8), num_heads=2)
    case(
        ".MultiHeadAttention",
        x,
        x,
        x,
        None,
        None,
        None,
        normal(2, 2, 3, 8),
        normal(2, 2, 3, 8),
        outputs=3,
        num_heads=2,
        unidirectional=1,
    )
    angles = normal(20, 8)
    tables = [Fixed(np.cos(angles)), Fixed(np.sin(angles))]
    steps: list[tuple[int, int, int, dict[str, Any]]] = [
        (2, 0, 5, {}),
        (2, 4, 1, {"softcap": 2.0}),
        (1, 4, 3, {"local_window_size": 3, "rotary_interleaved": 1}),
    ]
    for batch, past, new, options in steps:
        cache, lengths = (
            [normal(batch, 2, past, 16) for _ in "kv"],
            [np.full(batch, past + new - 1, np.int32), np.int32(past + new)],
        )
        q, k, v = (normal(batch, new, width) for width in (64, 32, 32))
        case(".GroupQueryAttention", q, k, v, *cache, *lengths, outputs=3, num_heads=4, kv_num_heads=2, **options)
        case(
            ".GroupQueryAttention",
            np.concatenate([q, k, v], 2),
            None,
            None,
            *cache,
            *lengths,
            *tables,
            outputs=3,
            num_heads=4,
            kv_num_heads=2,
            do_rotary=1,
            **options,
        )
    case(
        ".GroupQueryAttention",
        *(normal(2, 1, w) for w in (64, 32, 32)),
        normal(2, 2, 4, 16),
        normal(2, 2, 4, 16),
        i32(4, 2),
        np.int32(5),
        *tables,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
    )
    case(".RotaryEmbedding", normal(2, 3, 32), rng.integers(0, 20, (2, 3)), *tables)
    case(
        ".RotaryEmbedding",
        normal(2, 2, 3, 24),
        np.array([4]),
        *tables,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    )


def quantized() -> None:
    x = normal(2, 3, 96)
    for bits, block, n in [(4, 32, 20), (4, 16, 7), (4, 64, 32), (8, 32, 9), (2, 32, 8)]:
        blocks = -(-96 // block)
        weights = [Fixed(codes(np.uint8, n, blocks, block * bits // 8)), scales(n, blocks)]
        for zero in (None, Fixed(codes(np.uint8, n, -(-blocks * bits // 8)))):
            case(
                ".MatMulNBits",
                x,
                *weights,
                zero,
                None,
                Fixed(normal(n)),
                K=96,
                N=n,
                bits=bits,
                block_size=block,
                atol=1e-4,
            )
    whole = np.where(np.arange(96) % 32, codes(np.int8, 5, 96) // 2, 127).astype(np.float32)  # 8 bits hold these.
    for bits, zero in [(4, None), (4, Fixed(codes(np.uint8, 20, 2))), (8, None)]:
        weights = [Fixed(codes(np.uint8, 20, 3, 4 * bits)), Fixed(scales(20, 3).value / 2**bits)]
        for rows in (whole[:1], whole):
            case(
                ".MatMulNBits", rows, *weights, zero, K=96, N=20, bits=bits, block_size=32, accuracy_level=4, atol=1e-4
            )
    for zero in (None, Fixed(codes(np.uint8, 6, 2))):
        case(
            ".GatherBlockQuantized",
            Fixed(codes(np.uint8, 6, 24)),
            np.array([[5, -2]]),
            scales(6, 3),
            zero,
            block_size=16,
        )
    w = Fixed(codes(np.int8, 96, 10) // 2)  # ONNX Runtime's sums of pairs saturate on processors without VNNI.
    case(".DynamicQuantizeMatMul", x, w, scales(10), Fixed(codes(np.int8, 10) // 16), Fixed(normal(10)), atol=1e-4)
    case(
        ".MatMulIntegerToFloat", codes(np.uint8, 3, 96), w, scales(), scales(10), np.uint8(100), None, Fixed(normal(10))
    )
    case(
        ".QGemm",
        codes(np.uint8, 3, 96),
        scales(),
        np.uint8(100),
        Fixed(w.value.T),
        scales(10),
        Fixed(np.zeros(10, np.int8)),
        Fixed(i32(*range(10))),
        transB=1,
    )
    case(
        ".DynamicQuantizeLSTM",
        normal(4, 2, 3),
        Fixed(codes(np.int8, 2, 3, 20) // 2),
        Fixed(codes(np.int8, 2, 5, 20) // 2),
        Fixed(normal(2, 40)),
        None,
        None,
        None,
        None,
        scales(2, 20),
        Fixed(np.zeros((2, 20), np.int8)),
        scales(2),
        Fixed(np.zeros(2, np.int8)),
        outputs=3,
        hidden_size=5,
        direction="bidirectional",
        atol=0.03,
    )

    def operand() -> list[Any]:
        return [codes(np.uint8, 2, 3, 4, 5), scales(), Fixed(np.uint8(rng.integers(100, 150)))]

    for op in (".QLinearAdd", ".QLinearMul"):
        case(op, *operand(), *operand(), *operand()[1:])
    case(".QLinearConcat", *operand()[1:], *operand(), *operand(), axis=1)
    case(".QLinearSigmoid", *operand(), *operand()[1:])
    case(".QLinearLeakyRelu", *operand(), *operand()[1:], alpha=0.2)
    case(".QLinearGlobalAveragePool", *operand(), *operand()[1:])
    case(".QLinearAveragePool", *operand(), *operand()[1:], kernel_shape=[2, 3])


def integers() -> None:
    """Weights are halved, since ONNX Runtime's sums of pairs saturate on processors without VNNI."""
    for left, right in [(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8)]:
        x, zero, w = codes(left, 2, 7, 45), codes(left), Fixed(codes(right, 45, 70) // 2)
        for own in (None, Fixed(right(0)), Fixed(codes(right, 70) // 4)):
            case("MatMulInteger", x, w, zero, own)
        case("MatMulInteger", x[0, 0], w)
        case("MatMulInteger", x[:, :0], w)

        scale, picture = scales(), codes(left, 2, 6, 7, 9)
        rows, columns = Dequantized(x[0], scale, Fixed(zero)), Fixed(codes(right, 70) // 4)
        case("MatMul", rows, Dequantized(w, scales(70), columns), atol=1e-4)
        case("MatMul", rows, Dequantized(w, scales(45), axis=0), atol=1e-4)
        case("MatMul", normal(3, 45), Dequantized(w, scales()), atol=1e-4)
        turned = Dequantized(Fixed(w.value.T), scales(70), columns, axis=0)
        case("Gemm", rows, turned, Fixed(normal(70)), transB=1, atol=1e-4)
        for shape, group in [((5, 6, 3, 2), 1), ((18, 6, 1, 1), 1), ((6, 1, 3, 3), 6)]:
            filters = Fixed(codes(right, *shape) // 2)
            placing: dict[str, Any] = {"group": group, "pads": [0, 2, 1, 1], "strides": [2, 1], "dilations": [1, 2]}
            dequantized = Dequantized(filters, scales(shape[0]), Fixed(codes(right, shape[0]) // 4), axis=0)
            bias = Fixed(normal(shape[0]))
            case("Conv", Dequantized(picture, scale, Fixed(zero)), dequantized, bias, atol=1e-4, **placing)
            if left == right == np.uint8:
                case("ConvInteger", picture, filters, zero, Fixed(right(3)), **placing)
    case("ConvInteger", codes(np.uint8, 1, 7, 20), Fixed(codes(np.uint8, 4, 7, 5)), np.uint8(9), pads=[2, 2])


def requantized() -> None:
    """Scales are powers of 2, so that every way to compute a code is exact, and many are ties."""

    def power(*exponents: int) -> Fixed:
        return Fixed(np.float32(2.0 ** np.array(exponents)).squeeze())

    layers: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
        ((1, 3, 9, 20), (24, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((2, 18, 5, 4), (128, 18, 1, 1), {}),
        ((1, 12, 5, 6), (20, 6, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
        ((1, 20, 4, 16), (20, 1, 3, 3), {"group": 20, "strides": [2, 2], "pads": [0, 0, 1, 1]}),
        ((1, 20, 4, 3), (20, 1, 3, 3), {"group": 20, "pads": [1, 1, 1, 1]}),
        ((2, 16, 11), (16, 1, 5), {"group": 16, "pads": [2, 2]}),
        ((1, 5, 3, 4, 5), (3, 5, 2, 2, 2), {}),
    ]
    for t in (np.uint8, np.int8):
        for i, (shape, filters, placing) in enumerate(layers):
            x, w, n = [codes(t, *shape), power(-4), Fixed(codes(t))], Fixed(codes(np.int8, *filters) // 8), filters[0]
            exponents, result = rng.integers(-5, -2, n), [power(-1), Fixed(t(101))]
            weight, bias = [w, power(*exponents), Fixed(np.zeros(n, np.int8))], Fixed(i32(*rng.integers(-999, 999, n)))
            case("QLinearConv", *x, *weight, *result, bias, **placing)
            added = [Dequantized(bias, power(*exponents - 4), axis=0), Dequantized(bias, power(-5)), None][i % 3]
            y = Made("Conv", Dequantized(*x), Dequantized(*weight, axis=0), added, **placing)
            limited = [Made("Relu", y), Made("Clip", y, Fixed(np.float32(-3.2)), Fixed(np.float32(6)))][i % 2]
            for value in (y, limited):
                case("DequantizeLinear", Made("QuantizeLinear", value, *result), *result)
        for scale in (0.25, -0.25):
            pooled = Dequantized(codes(t, 1, 3, 6, 7), Fixed(np.float32(scale)), Fixed(codes(t)))
            case("MaxPool", pooled, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])


standard()
fused()
attention()
quantized()
integers()
requantized()
