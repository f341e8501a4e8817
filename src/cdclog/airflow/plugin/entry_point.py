"""The target of the `airflow.plugins` entry point: the plugin, unless the plugins folder has registered it.

Airflow loads that folder first, and ignores an entry point that is no plugin. A second plugin of one name
is an import error in its UI, and makes its task runner drop the remaining entry points of every package.
"""

from cdclog.airflow.plugin.reports import ReportPlugin

PLUGIN = None if ReportPlugin.is_registered else ReportPlugin
