package vision

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

var vitFamily = family{
	class: "ViT", processor: "ViT", headName: "classifier", build: buildViT,
	head: func(l *nn.Linear) nn.Layer { return l },
	renames: strings.NewReplacer( // Those of a state dict of transformers 5, whose save_pretrained still writes the others.
		".layers.", ".encoder.layer.", "q_proj", "attention.query", "k_proj", "attention.key", "v_proj", "attention.value",
		"o_proj", "output.dense", "mlp.fc1", "intermediate.dense", "mlp.fc2", "output.dense"),
}

type vitConfig struct {
	Channels         int     `json:"num_channels"`
	Image            size    `json:"image_size"`
	Patch            size    `json:"patch_size"`
	Layers           int     `json:"num_hidden_layers"`
	Width            int     `json:"hidden_size"`
	Heads            int     `json:"num_attention_heads"`
	HeadSize         int     `json:"head_dim"`
	Hidden           int     `json:"intermediate_size"`
	PoolerWidth      int     `json:"pooler_output_size"`
	Activation       string  `json:"hidden_act"`
	Epsilon          float64 `json:"layer_norm_eps"`
	Bias             bool    `json:"qkv_bias"`
	Dropout          float64 `json:"hidden_dropout_prob"`
	AttentionDropout float64 `json:"attention_probs_dropout_prob"`
}

type vit struct {
	Patches   *nn.Conv      `weft:"vit.embeddings.patch_embeddings.projection"`
	Class     *ops.Var      `weft:"vit.embeddings.cls_token"`           // [1, 1, width]
	Positions *ops.Var      `weft:"vit.embeddings.position_embeddings"` // [1, 1+patches, width]
	Blocks    nn.Sequence   `weft:"vit.encoder.layer"`
	Norm      *nn.LayerNorm `weft:"vit.layernorm"`
	Pooler    *nn.Linear    `weft:"vit.pooler.dense"` // nil, or kept only to be saved again
	Dropout   *nn.Dropout

	image size
}

func (v *vit) Forward(x *ops.Tensor) *ops.Tensor {
	option.Require("ViT", x.Size(2) == v.image.Height && x.Size(3) == v.image.Width,
		"the pictures are %d × %d, and must be %d × %d", x.Size(2), x.Size(3), v.image.Height, v.image.Width)
	x = v.Patches.Forward(x).Flatten(2, 3).Transpose(1, 2).Cast(v.Class.DType())
	x = ops.Concat(1, v.Class.Tensor().Expand(x.Size(0), 1, x.Size(2)), x).Add(v.Positions)
	return v.Norm.Forward(v.Blocks.Forward(v.Dropout.Forward(x)).Select(1, 0))
}

type vitBlock struct {
	Before *nn.LayerNorm `weft:"layernorm_before"`
	Query  *nn.Linear    `weft:"attention.attention.query"`
	Key    *nn.Linear    `weft:"attention.attention.key"`
	Value  *nn.Linear    `weft:"attention.attention.value"`
	Out    *nn.Linear    `weft:"attention.output.dense"`
	After  *nn.LayerNorm `weft:"layernorm_after"`
	Up     *nn.Linear    `weft:"intermediate.dense"`
	Down   *nn.Linear    `weft:"output.dense"`

	Heads                     int
	Activation                nn.Activation
	Dropout, AttentionDropout *nn.Dropout
}

func (b *vitBlock) Forward(x *ops.Tensor) *ops.Tensor {
	h := b.Before.Forward(x)
	heads := func(l *nn.Linear) *ops.Tensor { // [N, heads, tokens, size]
		return l.Forward(h).Reshape(x.Size(0), x.Size(1), b.Heads, l.Weight.Shape()[0]/b.Heads).Transpose(1, 2)
	}
	var options []ops.AttentionOption
	if d := b.AttentionDropout; d.P > 0 && !d.Mode.Eval {
		options = append(options, ops.AttentionDropout(d.RNG, d.P))
	}
	h = heads(b.Query).Attention(heads(b.Key), heads(b.Value), options...).Transpose(1, 2).Flatten(2, 3)
	x = x.Add(b.Dropout.Forward(b.Out.Forward(h)).Cast(x.DType()))
	h = b.Activation.Forward(b.Up.Forward(b.After.Forward(x)))
	return x.Add(b.Dropout.Forward(b.Down.Forward(h)).Cast(x.DType()))
}

func buildViT(b *builder, text []byte) (nn.Layer, int, error) {
	c := vitConfig{Channels: 3, Image: square(224), Patch: square(16), Layers: 12, Width: 768, Heads: 12, Hidden: 3072, Activation: "gelu", Epsilon: 1e-12, Bias: true}
	if err := jsonfile.Unmarshal(text, &c); err != nil {
		return nil, 0, err
	}
	act, err := activation(c.Activation)
	if err := cmp.Or(err, c.check(b.processor), b.checkLayers("num_hidden_layers", c.Layers)); err != nil {
		return nil, 0, err
	}
	const projection = "embeddings.patch_embeddings.projection"
	patches, inner := (c.Image.Height/c.Patch.Height)*(c.Image.Width/c.Patch.Width), c.Heads*cmp.Or(c.HeadSize, c.Width/c.Heads)
	v := &vit{
		Patches:   b.conv(projection, []int{c.Width, c.Channels, c.Patch.Height, c.Patch.Width}, nn.Stride(c.Patch.Height, c.Patch.Width)),
		Class:     b.weight("embeddings.cls_token", 1, 1, c.Width),
		Positions: b.weight("embeddings.position_embeddings", 1, 1+patches, c.Width),
		Norm:      b.layerNorm("layernorm", c.Width, c.Epsilon),
		Dropout:   nn.NewDropout(b.rng, c.Dropout),
		image:     c.Image,
	}
	v.Patches.Bias = b.weight(projection+".bias", c.Width)
	for i := range c.Layers {
		name := fmt.Sprintf("encoder.layer.%d.", i)
		v.Blocks = append(v.Blocks, &vitBlock{
			Before: b.layerNorm(name+"layernorm_before", c.Width, c.Epsilon),
			Query:  b.linear(name+"attention.attention.query", c.Width, inner, c.Bias),
			Key:    b.linear(name+"attention.attention.key", c.Width, inner, c.Bias),
			Value:  b.linear(name+"attention.attention.value", c.Width, inner, c.Bias),
			Out:    b.linear(name+"attention.output.dense", inner, c.Width, true),
			After:  b.layerNorm(name+"layernorm_after", c.Width, c.Epsilon),
			Up:     b.linear(name+"intermediate.dense", c.Width, c.Hidden, true),
			Down:   b.linear(name+"output.dense", c.Hidden, c.Width, true),
			Heads:  c.Heads, Activation: act, Dropout: nn.NewDropout(b.rng, c.Dropout), AttentionDropout: nn.NewDropout(b.rng, c.AttentionDropout),
		})
	}
	if b.has("pooler.dense.weight") {
		v.Pooler = b.linear("pooler.dense", c.Width, cmp.Or(c.PoolerWidth, c.Width), true)
	}
	return v, c.Width, nil
}

func (c vitConfig) check(p *processor) error {
	switch out := p.output(); {
	case min(c.Image.Height, c.Image.Width, c.Patch.Height, c.Patch.Width, c.Heads, c.Width) < 1:
		return errors.New("image_size, patch_size, hidden_size and num_attention_heads must be positive")
	case min(c.Dropout, c.AttentionDropout) < 0 || max(c.Dropout, c.AttentionDropout) > 1 || c.Epsilon < 0:
		return errors.New("hidden_dropout_prob and attention_probs_dropout_prob must be from 0 to 1, and layer_norm_eps not negative")
	case p.fixed() && (out.Height != c.Image.Height || out.Width != c.Image.Width):
		return fmt.Errorf("image_size is %d × %d, and %s makes pictures of %d × %d", c.Image.Height, c.Image.Width, processorName, out.Height, out.Width)
	}
	return nil
}
