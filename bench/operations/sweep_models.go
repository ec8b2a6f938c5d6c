package main

import "github.com/weft-ml/weft/ops"

// sweepTable returns the rows of a [sweep] for a CPU or a GPU.
func sweepTable(dtype ops.DType, onGPU bool) []row {
	s := &sweep{dtype: dtype, onGPU: onGPU}
	s.matrices()
	s.convolutions()
	s.attentions()
	return s.rows
}

func (s *sweep) matrices() {
	type layer = [2]int
	s.of("BERT-base", 512, 8192).transformer(768, 2304, 3072)
	s.of("BERT-large", 256, 8192).transformer(1024, 3072, 4096)
	s.of("MiniLM", 400, 4000).transformer(384, 1152, 1536)
	s.of("ViT-Ti/16", 4*197, 128*197).transformer(192, 576, 768)
	s.of("Swin-T", 3136, 64*3136).transformer(96, 288, 384)
	s.of("Whisper base", 1500, 8*1500).transformer(512, 1536, 2048)
	s.of("a character GPT", 2048, 16384).transformer(128, 384, 512).linear(layer{128, 65})
	s.of("GPT-2", 64, 4096).linear(layer{768, 50257})
	s.of("GPT-2 XL", 128, 4096).transformer(1600, 4800, 6400)
	s.of("SmolLM2-135M", 512, 8192).transformer(576, 960, 1536)
	s.of("Qwen2.5-0.5B", 256, 4096).transformer(896, 1152, 4864)
	s.of("Llama 3.2 1B", 128, 4096).transformer(2048, 3072, 8192)
	s.of("LoRA", 512, 8192).linear(layer{4096, 16}, layer{16, 4096}, layer{768, 8}, layer{8, 768})
	s.of("a perceptron", 256, 256).linear(layer{784, 512}, layer{512, 512}, layer{512, 10})
	s.of("an actor-critic", 64, 4096).linear(layer{17, 256}, layer{256, 256}, layer{256, 1})
	s.of("DLRM", 2048, 16384).linear(layer{13, 512}, layer{512, 256}, layer{479, 1024}).batched(27, 128, 27)
	s.of("NeRF", 8192, 196608).linear(layer{63, 256}, layer{319, 256}, layer{128, 3})
	s.of("GCN on Cora", 2708, 2708).linear(layer{1433, 16}, layer{16, 7})
	s.of("an LSTM's step", 20, 64).linear(layer{650, 2600}, layer{256, 1024})
	s.of("ResNet-50", 32, 256).linear(layer{2048, 1000})
	s.of("AlexNet", 32, 128).linear(layer{9216, 4096})
	s.of("PointNet", 16, 32).batched(1024, 64, 64).batched(1024, 3, 3)
	s.of("unfused attention", 48, 384).batched(128, 64, 128).batched(128, 128, 64)
	s.of("decoding Llama 3.2 1B", 1, 1).transformer(2048, 3072, 8192).infers(4)
	s.of("decoding Llama 3.2 1B", 16, 64).transformer(2048, 3072, 8192).infers(4)
	s.of("decoding Llama 3 8B", 4, 16).linear(layer{4096, 6144}, layer{14336, 4096}).infers(2)
}

func (s *sweep) convolutions() {
	dense := func(side, in, out, window, stride int) filter { return filter{side, in, out, window, stride, 1, 1} }
	grouped := func(side, channels, window, stride, groups int) filter {
		return filter{side, channels, channels, window, stride, groups, 1}
	}
	depthwise := func(side, channels, window, stride int) filter {
		return grouped(side, channels, window, stride, channels)
	}
	s.of("ResNet-50", 4, 64).conv2d(
		dense(224, 3, 64, 7, 2), dense(56, 64, 64, 1, 1), dense(56, 64, 64, 3, 1), dense(56, 64, 256, 1, 1), dense(56, 256, 64, 1, 1),
		dense(56, 128, 128, 3, 2), dense(56, 256, 512, 1, 2), dense(28, 128, 128, 3, 1), dense(28, 128, 512, 1, 1), dense(28, 512, 128, 1, 1),
		dense(28, 256, 256, 3, 2), dense(14, 256, 256, 3, 1), dense(14, 256, 1024, 1, 1), dense(14, 1024, 256, 1, 1),
		dense(14, 1024, 2048, 1, 2), dense(7, 512, 512, 3, 1), dense(7, 512, 2048, 1, 1), dense(7, 2048, 512, 1, 1))
	s.of("ResNet-18 on CIFAR", 16, 512).conv2d(
		dense(32, 3, 64, 3, 1), dense(32, 64, 64, 3, 1), dense(32, 64, 128, 3, 2), dense(8, 256, 256, 3, 1), dense(4, 512, 512, 3, 1))
	s.of("ResNet-20", 64, 128).conv2d(dense(32, 16, 16, 3, 1), dense(16, 32, 32, 3, 1))
	s.of("an MNIST network", 128, 128).conv2d(dense(28, 1, 32, 3, 1), dense(14, 32, 64, 3, 1))
	s.of("LeNet", 128, 128).conv2d(dense(28, 1, 6, 5, 1), dense(14, 6, 16, 5, 1))
	s.of("DQN", 32, 256).conv2d(dense(84, 4, 32, 8, 4), dense(20, 32, 64, 4, 2))
	s.of("AlphaZero", 16, 256).conv2d(dense(8, 119, 256, 3, 1))
	s.of("VGG-16", 1, 16).conv2d(dense(112, 64, 128, 3, 1), dense(28, 256, 512, 3, 1))
	s.of("DenseNet-121", 4, 64).conv2d(dense(56, 128, 32, 3, 1), dense(28, 352, 128, 1, 1))
	s.of("ResNeXt-50", 4, 64).conv2d(grouped(56, 128, 3, 1, 32), grouped(28, 256, 3, 1, 32), grouped(14, 512, 3, 1, 32), grouped(14, 1024, 3, 2, 32))
	s.of("RegNetY-4GF", 4, 64).conv2d(grouped(14, 512, 3, 1, 8))
	s.of("MobileNetV2", 8, 128).conv2d(
		dense(224, 3, 32, 3, 2), depthwise(112, 32, 3, 1), dense(112, 32, 16, 1, 1), dense(112, 16, 96, 1, 1), depthwise(112, 96, 3, 2),
		dense(56, 24, 144, 1, 1), depthwise(56, 144, 3, 1), dense(56, 144, 24, 1, 1), depthwise(14, 384, 3, 1), dense(14, 576, 96, 1, 1),
		depthwise(7, 960, 3, 1), dense(7, 320, 1280, 1, 1))
	s.of("EfficientNet-B0", 8, 128).conv2d(depthwise(56, 144, 5, 2), depthwise(14, 672, 5, 1), dense(1, 672, 28, 1, 1))
	s.of("ConvNeXt-T", 4, 64).conv2d(dense(224, 3, 96, 4, 4), depthwise(56, 96, 7, 1), dense(56, 96, 192, 2, 2), depthwise(14, 384, 7, 1))
	s.of("ViT-B/16", 4, 64).conv2d(dense(224, 3, 768, 16, 16))
	s.of("YOLOv8n", 1, 16).conv2d(dense(640, 3, 16, 3, 2), dense(320, 16, 32, 3, 2), dense(80, 64, 80, 3, 1), dense(40, 384, 128, 1, 1))
	s.of("DeepLabV3", 1, 8).conv2d(filter{33, 512, 512, 3, 1, 1, 2}, filter{33, 320, 256, 3, 1, 1, 12})
	s.of("a small U-Net", 4, 48).conv2d(dense(64, 24, 24, 3, 1), dense(64, 72, 24, 3, 1), dense(32, 144, 48, 3, 1), dense(16, 96, 96, 3, 1), dense(64, 24, 3, 1, 1))
	s.of("U-Net", 1, 16).convTranspose2d(dense(32, 512, 256, 2, 2), dense(128, 128, 64, 2, 2))
	s.of("Stable Diffusion", 1, 8).conv2d(dense(64, 4, 320, 3, 1), dense(32, 320, 320, 3, 1), dense(8, 1280, 1280, 3, 1), dense(64, 320, 4, 3, 1))
	s.of("DCGAN", 16, 128).convTranspose2d(dense(4, 512, 256, 4, 2), dense(16, 128, 64, 4, 2), dense(32, 64, 3, 4, 2))
	s.of("Whisper tiny", 1, 16).conv1d(dense(3000, 80, 384, 3, 1), dense(3000, 384, 384, 3, 2))
	s.of("wav2vec 2.0", 1, 16).conv1d(dense(32000, 1, 512, 10, 5), dense(1599, 512, 512, 3, 2))
	s.of("HiFi-GAN", 1, 16).conv1d(filter{2048, 128, 128, 7, 1, 1, 3}, filter{8192, 32, 32, 11, 1, 1, 5})
	s.of("Conformer", 4, 32).conv1d(depthwise(500, 256, 31, 1))
}

func (s *sweep) attentions() {
	full := func(heads, tokens, dim int) attending { return attending{heads, heads, tokens, tokens, dim, false} }
	cross := func(heads, queries, keys, dim int) attending {
		return attending{heads, heads, queries, keys, dim, false}
	}
	causal := func(heads, keyHeads, tokens, dim int) attending {
		return attending{heads, keyHeads, tokens, tokens, dim, true}
	}
	decoding := func(heads, keyHeads, keys, dim int) attending { return attending{heads, keyHeads, 1, keys, dim, false} }
	s.of("BERT-base", 4, 32).attention(full(12, 128, 64), full(12, 384, 64))
	s.of("BERT-large", 1, 16).attention(full(16, 512, 64))
	s.of("MiniLM", 16, 256).attention(full(12, 25, 32), full(12, 128, 32))
	s.of("ViT-B/16", 4, 128).attention(full(12, 197, 64))
	s.of("ViT-H/14", 2, 32).attention(full(16, 257, 80))
	s.of("SigLIP So400m", 1, 16).attention(full(16, 729, 72))
	s.of("CLIP", 16, 256).attention(full(12, 50, 64), causal(8, 8, 77, 64))
	s.of("Swin-T", 64, 4096).attention(full(3, 49, 32))
	s.of("DETR", 1, 8).attention(full(8, 850, 32), cross(8, 100, 850, 32))
	s.of("Whisper tiny", 1, 16).attention(full(6, 1500, 64), cross(6, 64, 1500, 64))
	s.of("Stable Diffusion", 1, 8).attention(full(8, 1024, 80), full(8, 256, 160), cross(8, 4096, 77, 40), full(1, 1024, 512))
	s.of("a character GPT", 16, 64).attention(causal(4, 4, 128, 32), causal(6, 6, 256, 64))
	s.of("GPT-2", 1, 16).attention(causal(12, 12, 1024, 64))
	s.of("SmolLM2-135M", 1, 8).attention(causal(9, 3, 512, 64), causal(9, 3, 2048, 64))
	s.of("Qwen2.5-0.5B", 1, 8).attention(causal(14, 2, 1024, 64))
	s.of("Llama 3.2 1B", 1, 8).attention(causal(32, 8, 512, 64))
	s.of("Llama 3 8B", 1, 8).attention(causal(32, 8, 512, 128))
	s.of("Phi-3 mini", 1, 8).attention(causal(32, 32, 256, 96))
	s.of("Gemma 2B", 1, 8).attention(causal(8, 1, 512, 256))
	s.of("decoding GPT-2", 1, 1).attention(decoding(12, 12, 256, 64)).infers(1)
	s.of("decoding SmolLM2-135M", 1, 1).attention(decoding(9, 3, 512, 64)).infers(1)
	s.of("decoding Llama 3.2 1B", 8, 64).attention(decoding(32, 8, 1000, 64)).infers(1)
	s.of("decoding Llama 3 8B", 1, 1).attention(decoding(32, 8, 2000, 128), decoding(32, 8, 8000, 128)).infers(2)
}
