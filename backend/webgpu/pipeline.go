package webgpu

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend/webgpu/internal/wgpu"
)

// maxPipelines is the compiled shaders that are kept for kernels to come.
const maxPipelines = 4096

// uncompiled returns the stages that have yet to run. Most are the rest of a plan, so they are compiled side by side.
func (d *device) uncompiled() (stages []*stage) {
	for e := range d.executables {
		for _, s := range e.stages {
			if s.pipeline == 0 {
				stages = append(stages, s)
			}
		}
	}
	return stages
}

// missing returns one of the stages for each shader that the device does not have.
func (d *device) missing(stages []*stage) []*stage {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(stages), func(s *stage) bool {
		known := seen[s.key] || d.pipelines[s.key] != 0
		seen[s.key] = true
		return known
	})
}

// compile gives each stage a reference to its compiled shader, or gives none.
func (d *device) compile(stages []*stage) error {
	var shaders []wgpu.Shader
	missing := d.missing(stages)
	for _, s := range missing {
		signature := wgpu.Signature{Uniform: len(paramBytes(s.Params())), Storage: len(s.Bindings)}
		shaders = append(shaders, wgpu.Shader{Source: d.alter(s.Source()), Signature: signature})
	}
	made, err := d.gpu.NewPipelines(shaders)
	if err != nil {
		return fmt.Errorf("compiling a shader: %w", err)
	}
	for i, p := range made {
		d.pipelines[missing[i].key] = p
	}
	for _, s := range stages {
		s.pipeline = d.pipelines[s.key]
		d.gpu.RetainPipeline(s.pipeline)
	}
	for key, p := range d.pipelines { // Any one makes room.
		if len(d.pipelines) <= maxPipelines {
			break
		}
		d.gpu.ReleasePipeline(p)
		delete(d.pipelines, key)
	}
	return nil
}
