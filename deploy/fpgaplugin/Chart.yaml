apiVersion: v2
name: fpgaplugin
description: The FPGA device service for Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [fpga, device-plugin, dra]
