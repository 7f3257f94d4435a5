cp "saved-$1.safetensors" "$2/last.safetensors"
