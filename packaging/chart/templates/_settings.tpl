{{- /* A variable for each setting in a map. `--set settings.log.retention.ms=-1` gives maps within maps. */}}
{{- define "alluvion.settings" }}
{{- $prefix := first . }}
{{- range $key, $value := last . }}
{{- $name := printf "%s_%s" $prefix ($key | replace "." "_" | upper) }}
{{- if kindIs "map" $value }}
{{- include "alluvion.settings" (list $name $value) }}
{{- else }}
{{- /* Helm would write a large number with an exponent, and JSON does not. */}}
            - { name: {{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }} }
{{- end }}
{{- end }}
{{- end }}
