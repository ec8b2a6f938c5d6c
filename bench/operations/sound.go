package main

import (
	"github.com/weft-ml/weft/fft"
	"github.com/weft-ml/weft/ops"
)

func sound() []row {
	type tensors = []*ops.Tensor
	return []row{
		op("FFT", "torch.view_as_real(torch.fft.fft(torch.view_as_complex(x[0])))", func(x tensors) *ops.Tensor { return fft.FFT(x[0]) }, normal(256, 1024, 2)),
		op("FFT, RFFT of a prime length", "torch.view_as_real(torch.fft.rfft(x[0]))", func(x tensors) *ops.Tensor { return fft.RFFT(x[0]) }, normal(256, 1009)),
		op("FFT, STFT", "torch.view_as_real(torch.stft(x[0], 400, 160, window=x[1], return_complex=True))", func(x tensors) *ops.Tensor {
			return fft.STFT(x[0], 400, fft.HopLength(160), fft.Window(x[1]))
		}, normal(16, 48000), normal(400)),
		op("CTCLoss", "F.ctc_loss(x[0].log_softmax(2).transpose(0, 1), x[1], x[2], x[3], reduction='none')", func(x tensors) *ops.Tensor {
			return x[0].LogSoftmax(2).CTCLoss(x[1], x[2], x[3], 0)
		}, normal(32, 200, 32), integers(1, 32, 32, 50), integers(150, 201, 32), integers(30, 51, 32)),
	}
}
