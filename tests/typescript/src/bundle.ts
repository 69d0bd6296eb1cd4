// Bundling takes seconds, so it is done once and not by each worker.
import { writeFile } from 'node:fs/promises';
import { bundleWorkflowCode } from '@temporalio/worker';

bundleWorkflowCode({ workflowsPath: require.resolve('./workflows') }).then(({ code }) =>
  writeFile(`${__dirname}/workflows.bundle.js`, code),
);
