apiVersion: v2
name: fpgaplugin
description: The FPGA device service for Kubernetes clusters
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [fpga, device-plugin, dra]
